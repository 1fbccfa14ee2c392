"""The evaluator's duty: measure a round's updates and report scores and weights."""

from collections.abc import Sequence

from fedmerit.documents.report import LeftOut, Report
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.documents.tensors import Tensors
from fedmerit.errors import FedmeritError
from fedmerit.evaluator.meter import Meter, NotFiniteError
from fedmerit.evaluator.mixer import Mixer
from fedmerit.evaluator.registry import RULES
from fedmerit.evaluator.rule import Mix
from fedmerit.protocol.derivation import clips_of, derive, screened
from fedmerit.protocol.inputs import RoundInputs

_NOT_FINITE = LeftOut(kind="not_finite", reason="it makes the model's outputs overflow")


class _OverflowError(Exception):
    def __init__(self, trainers: list[int]) -> None:
        self.trainers = trainers


def evaluate_round(
    plan: Plan, validation: Rows, inputs: RoundInputs, device: str = "cpu"
) -> Report:
    """Updates that make a measured model overflow are left out, and the rest scored afresh."""
    meter = Meter(plan, validation, inputs.base, device)
    contents = screened(inputs)
    while True:
        try:
            return _report(plan, meter, inputs, contents)
        except _OverflowError as overflow:
            if not overflow.trainers:
                raise FedmeritError(
                    f"round {inputs.number} cannot be scored: the outputs of its starting model "
                    f"{inputs.base_cid} are not finite on the validation set"
                ) from None
            scored = [at for at, content in enumerate(contents) if not isinstance(content, LeftOut)]
            for trainer in overflow.trainers:
                contents[scored[trainer]] = _NOT_FINITE


def _report(
    plan: Plan, meter: Meter, inputs: RoundInputs, contents: Sequence[Tensors | LeftOut]
) -> Report:
    updates = [content for content in contents if not isinstance(content, LeftOut)]
    left_out = [content if isinstance(content, LeftOut) else None for content in contents]
    clips = clips_of(plan.scoring, inputs.base, updates)
    mixer = Mixer(inputs.base, dict(enumerate(updates)), clips)

    def measure(mix: Mix) -> int:
        try:
            return meter.read(mixer.model(mix), RULES[plan.scoring.rule].metric).utility
        except NotFiniteError:
            raise _OverflowError(mixer.suspects(mix, meter.overflows)) from None

    derived = derive(plan.scoring, inputs, left_out, clips, measure)
    new_model = mixer.model(derived.new_model)
    return Report(
        round=inputs.number,
        seed=inputs.seed.hex(),
        base_model=inputs.base_cid,
        entries=derived.entries,
        table=derived.table,
        method=derived.method,
        model_kept=derived.model_kept,
        fixed_accuracy=meter.read(new_model, "accuracy").utility,
        fixed_loss=-meter.read(new_model, "loss").utility,
        confusion=meter.confusion(new_model),
    )
