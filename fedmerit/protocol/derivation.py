"""The exact part of a round: all that follows from the table and the seed, with no model run."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedmerit.documents.learning import Scoring
from fedmerit.documents.report import Entry, LeftOut, Measured, Method, WhyKept
from fedmerit.documents.tensors import Tensors
from fedmerit.evaluator.clipping import squared_lengths
from fedmerit.evaluator.registry import RULES
from fedmerit.evaluator.rule import Mix, Table
from fedmerit.evaluator.screening import impossible_value
from fedmerit.protocol.inputs import RoundInputs


@dataclass(frozen=True)
class Derived:
    entries: tuple[Entry, ...]
    table: tuple[Measured, ...]
    method: Method
    model_kept: WhyKept | None
    new_model: Mix


def screened(inputs: RoundInputs) -> list[Tensors | LeftOut]:
    """Each submission's content, with those that hold impossible values marked as malformed."""
    contents = []
    for submission in inputs.submissions:
        content = submission.content
        if not isinstance(content, LeftOut) and (reason := impossible_value(inputs.base, content)):
            content = LeftOut(kind="malformed", reason=reason)
        contents.append(content)
    return contents


def clips_of(scoring: Scoring, base: Tensors, updates: Sequence[Tensors]) -> list[int]:
    return RULES[scoring.rule].clip([squared_lengths(base, update) for update in updates])


def derive(
    scoring: Scoring,
    inputs: RoundInputs,
    left_out: Sequence[LeftOut | None],
    clips: Sequence[int],
    table: Table,
) -> Derived:
    """`left_out` has an item for each submission, and `clips` one for each that is scored."""
    used: dict[Mix, int] = {}

    def recorded(mix: Mix) -> int:
        if mix not in used:
            used[mix] = table(mix)
        return used[mix]

    outcome = RULES[scoring.rule].decide(recorded, len(clips), scoring, inputs.seed)
    weights = outcome.new_model.weights(clips)
    numbers = zip(clips, outcome.values, outcome.scores, weights, strict=True)
    entries = []
    for submission, why in zip(inputs.submissions, left_out, strict=True):
        clip, value, score, weight = (0, 0, 0, 0) if why else next(numbers)
        entries.append(
            Entry(
                member=submission.member,
                update=submission.cid,
                left_out=why,
                clip=clip,
                score=score,
                parts=(value, 0, 0),
                weight=weight,
            )
        )
    why_kept: WhyKept = "no_gain" if clips else "nothing_to_score"
    return Derived(
        entries=tuple(entries),
        table=tuple(
            Measured(game=mix.game, coalition=mix.coalition, utility=utility)
            for mix, utility in sorted(used.items())
        ),
        method=outcome.method,
        model_kept=None if any(weights) else why_kept,
        new_model=outcome.new_model,
    )
