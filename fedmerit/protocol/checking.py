"""Checking another judge's report: the exact part whole, then the measurements again."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from random import SystemRandom
from typing import NamedTuple

from fedmerit.documents.report import SCORE_ONE, Entry, LeftOut, Report
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.errors import FedmeritError
from fedmerit.evaluator.meter import Meter, NotFiniteError
from fedmerit.evaluator.mixer import Mixer
from fedmerit.evaluator.registry import RULES
from fedmerit.evaluator.rule import Metric, Mix
from fedmerit.evaluator.shapley import members_of
from fedmerit.protocol.comparison import MismatchError, compare_inclusion, expect, gravest
from fedmerit.protocol.derivation import Derived, clips_of, derive, screened
from fedmerit.protocol.evaluation import evaluate_round
from fedmerit.protocol.inputs import Finding, RoundInputs, Verdict

# In tolerances. Each threshold leaves a gap to the next, so that what one honest judge signs no
# other upholds a challenge against, and what one challenges the others uphold.
SIGN_WITHIN = 0.5
UPHOLD_BEYOND = 1.0
CHALLENGE_BEYOND = 2.0


class _Claim(NamedTuple):
    mix: Mix
    metric: Metric
    utility: int


def check_report(
    plan: Plan,
    validation: Rows,
    inputs: RoundInputs,
    report: Report,
    sample: int | None = None,
    device: str = "cpu",
) -> Finding:
    """With `sample`, only that many table lines are measured, which is too few to sign on."""
    contents = screened(inputs)
    try:
        _check_header(inputs, report)
        findings = list(_check_inclusion(report, contents))
        mixer = _mixer_as_reported(plan, inputs, report, contents)
        derived = _check_derivation(plan, inputs, report, mixer.clips)
        meter = Meter(plan, validation, inputs.base, device)
        members = [entry.member for entry in report.entries if entry.left_out is None]
        claims = _claims(plan, report, derived, mixer, sample)
        findings += _check_measurements(meter, mixer, members, claims)
    except MismatchError as mismatch:
        return Finding(Verdict.WRONG, str(mismatch))
    if all(finding.verdict < Verdict.CONTESTED for finding in findings):
        findings += _check_overflows(plan, validation, inputs, report, device)
    return gravest(findings)


def _check_header(inputs: RoundInputs, report: Report) -> None:
    expect("the round", report.round, inputs.number)
    expect("the seed", report.seed, inputs.seed.hex())
    expect("the starting model", report.base_model, inputs.base_cid)
    expect("the number of entries", len(report.entries), len(inputs.submissions))
    for at, (entry, submission) in enumerate(zip(report.entries, inputs.submissions, strict=True)):
        expect(f"the member of entry {at}", entry.member, submission.member)
        expect(f"the update of member {entry.member}", entry.update, submission.cid)


def _check_inclusion(report: Report, contents: Sequence[Tensors | LeftOut]) -> Iterator[Finding]:
    for entry, content in zip(report.entries, contents, strict=True):
        overflowed = entry.left_out is not None and entry.left_out.kind == "not_finite"
        if not overflowed or isinstance(content, LeftOut):
            yield from compare_inclusion("update", entry.member, entry.left_out, content)


def _mixer_as_reported(
    plan: Plan, inputs: RoundInputs, report: Report, contents: Sequence[Tensors | LeftOut]
) -> Mixer:
    """Clips depend on every update. Lacking one, the rest is checked under the report's clips."""
    scored = [pair for pair in zip(report.entries, contents, strict=True) if not pair[0].left_out]
    updates = {at: mine for at, (_, mine) in enumerate(scored) if not isinstance(mine, LeftOut)}
    if len(updates) < len(scored):
        return Mixer(inputs.base, updates, [entry.clip for entry, _ in scored])
    return Mixer(inputs.base, updates, clips_of(plan.scoring, inputs.base, list(updates.values())))


def _check_derivation(
    plan: Plan, inputs: RoundInputs, report: Report, clips: Sequence[int]
) -> Derived:
    reported = {Mix(line.game, line.coalition): line.utility for line in report.table}

    def look_up(mix: Mix) -> int:
        if mix not in reported:
            raise MismatchError(f"the table lacks coalition {mix.coalition} ({mix.game})")
        # No measurement comes near this bound, and within it every score fits an entry.
        if abs(reported[mix]) >= 2**61:
            raise MismatchError(f"the table holds the impossible utility {reported[mix]}")
        return reported[mix]

    left_out = [entry.left_out for entry in report.entries]
    derived = derive(plan.scoring, inputs, left_out, clips, look_up)
    if report.table != derived.table:
        raise MismatchError("the table is not the list of coalitions that the seed calls for")
    expect("the method", report.method, derived.method)
    for entry, expected in zip(report.entries, derived.entries, strict=True):
        for key in Entry.model_fields:
            what = f"the {key} of member {entry.member}"
            expect(what, getattr(entry, key), getattr(expected, key))
    expect("the reason for keeping the model", report.model_kept, derived.model_kept)
    return derived


def _claims(
    plan: Plan, report: Report, derived: Derived, mixer: Mixer, sample: int | None
) -> list[_Claim]:
    """What to measure again, smallest coalitions first."""
    metric = RULES[plan.scoring.rule].metric
    lines = [_Claim(Mix(line.game, line.coalition), metric, line.utility) for line in derived.table]
    lines = [claim for claim in lines if mixer.can_build(claim.mix)]
    if sample is not None and sample < len(lines):
        lines = SystemRandom().sample(lines, sample)
    if mixer.can_build(derived.new_model):
        lines.append(_Claim(derived.new_model, "accuracy", report.fixed_accuracy))
        lines.append(_Claim(derived.new_model, "loss", -report.fixed_loss))
    return sorted(lines, key=lambda claim: claim.mix.coalition.bit_count())


def _check_measurements(
    meter: Meter, mixer: Mixer, members: Sequence[int], claims: Sequence[_Claim]
) -> Iterator[Finding]:
    suspects: set[int] = set()
    for mix, metric, utility in claims:
        trainers = members_of(mix.coalition)
        if suspects.intersection(trainers):
            continue
        what = f"the {metric} of members {[members[one] for one in trainers]} ({mix.game})"
        distance = _distance(meter, mixer.model(mix), metric, utility)
        if distance is None:
            unstable = mixer.suspects(mix, partial(meter.is_unstable, metric=metric))
            suspects.update(unstable)
            reason = f"{what} is not finite here, or depends on rounding"
            yield Finding(Verdict.CONTESTED, reason, tuple(members[one] for one in unstable))
        elif distance > SIGN_WITHIN:
            reason = (
                f"{what} is reported as {abs(utility) / SCORE_ONE:.9f}, which is "
                f"{distance:.3g} tolerances from what is measured here"
            )
            if distance > CHALLENGE_BEYOND:
                raise MismatchError(reason)
            yield Finding(Verdict.OFF if distance > UPHOLD_BEYOND else Verdict.CLOSE, reason)


def _distance(meter: Meter, model: Tensors, metric: Metric, claim: int) -> float | None:
    """How many tolerances a claim is off, or None if this machine cannot tell."""
    try:
        distance = meter.read(model, metric).distance(claim)
    except NotFiniteError:
        return None
    if distance <= SIGN_WITHIN or distance == inf:
        return distance
    reading = meter.read_if_stable(model, metric)
    return None if reading is None else reading.distance(claim)


def _check_overflows(
    plan: Plan, validation: Rows, inputs: RoundInputs, report: Report, device: str
) -> Iterator[Finding]:
    """The table says nothing of updates left out as not finite, so evaluate with them again."""
    theirs = _overflowing(report)
    if not theirs:
        return
    try:
        mine = _overflowing(evaluate_round(plan, validation, inputs, device))
    except FedmeritError as error:
        yield Finding(Verdict.CONTESTED, str(error))
        return
    for member in sorted(theirs ^ mine):
        reason = f"the judges differ on whether the update of member {member} gives finite outputs"
        yield Finding(Verdict.CONTESTED, reason, (member,))


def _overflowing(report: Report) -> set[int]:
    return {
        entry.member
        for entry in report.entries
        if entry.left_out and entry.left_out.kind == "not_finite"
    }
