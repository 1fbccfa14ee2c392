"""Model families: all that fedmerit needs to know of a kind of model.

A new kind is a subclass of `Family` and a line in `FAMILIES`. Models and updates are both named
arrays, but an update need not look like a model: boosted trees send sums of gradients.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import inf, prod, sqrt
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fedmerit.aggregator import fuse
from fedmerit.aggregator.norms import SquaredNorms, is_parameter, squared_norms
from fedmerit.errors import InputError
from fedmerit.formats.learning import Model, Scoring, Training
from fedmerit.formats.schema import Schema, target_of
from fedmerit.formats.spec import AUTO_MODEL, Plan
from fedmerit.formats.tensors import Rows, Tensors

_CHEAP_MEASUREMENT = 500_000
"""Input values. A larger validation set gets fewer evaluations, which costs little precision."""
_DELETED_COLUMNS = 50


class Defaults(NamedTuple):
    """The settings that `task init` writes."""

    model: Model
    training: Training
    scoring: Scoring
    rounds: int = 20


def _drafted(schema: Schema, columns: int) -> Training:
    # Each column adds about 1 to a row's squared length, be it a number or a category. The
    # longer the rows, the sooner a member overfits its own, so the less far a round goes.
    row_length = sqrt(columns)
    return Training(
        learning_rate=float(f"{min(0.5, 1.2 / row_length):.2g}"),
        epochs=min(max(round(30 / row_length), 2), 10),
        # Holding a number back towards its mean only biases it.
        caution=Training().caution if target_of(schema).classes else 0.0,
    )


def was_drafted(training: Training, schema: Schema) -> bool:
    """Return whether nobody has changed these settings. Columns may have been deleted since."""
    columns = max(len(schema.columns), 1)
    drafts = (_drafted(schema, count) for count in range(columns, 2 * columns + _DELETED_COLUMNS))
    return training == Training() or training in drafts


class LocalRound(NamedTuple):
    """One member's turn to train. The number is 0 for an opening, which takes several."""

    number: int
    member: int
    device: str = "cpu"
    random_bytes: Callable[[int], bytes] = secrets.token_bytes
    """The source of DP-SGD's batches and noise. The spec's seed is public."""
    seconds: float = inf
    """After that long a node would rather pass the turn than be fined."""


class Predictor(Protocol):
    """Runs many models of one layout on the same rows."""

    def logits(self, tensors: Tensors) -> NDArray[Any]:
        """Return the model's outputs, of shape (rows, `target.outputs`)."""


class SumPredictor(Protocol):
    """Runs the models start + sum(share * (end - start)) without building them."""

    def logits(self, shares: Mapping[int, float], fixed: bool) -> NDArray[Any]:
        """Return the outputs. `fixed` says that each key's share is the same in every call."""


class Merger(ABC):
    """Merges openings into about the model that their members' pooled rows would give.

    An opening then holds statistics beside its model. A merger is pickled for workers.
    """

    @abstractmethod
    def layout(self) -> Tensors:
        """Return zeros with the names, shapes and types of the statistics."""

    @abstractmethod
    def statistics(self, model: Tensors, rows: Rows) -> Tensors:
        """Return the statistics that go with a model of these rows."""

    @abstractmethod
    def sums(self, first: Tensors, opening: Tensors) -> Tensors:
        """Return arrays of float64 that add up over a coalition. The opening may be hostile."""

    def estimated(self, first: Tensors, model: Tensors, alike: Rows, count: int) -> Tensors:
        """Return the opening of a model that other code fitted to `count` rows such as these."""
        found = self.statistics(model, alike)
        return model | {name: one * np.float32(count / len(alike)) for name, one in found.items()}

    def blank(self, sums: Tensors) -> Tensors:
        """Return what is left of one opening's sums without all that it says of labels."""
        return {name: np.zeros_like(one) for name, one in sums.items()}

    def shrinkage(self, sums: Tensors) -> float:
        """Return about how many times shorter regularising has left one opening, if known."""
        return inf

    @abstractmethod
    def outputs(self, sums: Tensors, x: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return what a coalition with these sums adds to the first model's outputs for `x`."""


class OwnLoss(ABC):
    """A family's own loss, on outputs that the opening game may keep and average."""

    shape: tuple[int, ...]
    """Of one row's outputs."""
    ignores_labels = True
    """Whether they follow from the inputs alone. The likelihood of a row's tokens does not."""

    @abstractmethod
    def write_outputs(self, model: Tensors, rows: Rows, out: NDArray[np.float32]) -> None:
        """Fill `out` with the outputs, which are computed in the precision of `model`."""

    @abstractmethod
    def losses(self, outputs: NDArray[np.float64], y: NDArray[Any]) -> NDArray[np.float64]:
        """Return each row's loss, or NaN."""


class Locator(ABC):
    """Says where a member's rows lie, so that its opening counts most on rows like them.

    An opening then holds statistics beside its model.
    """

    @abstractmethod
    def layout(self) -> Tensors:
        """Return zeros with the names, shapes and types of the statistics."""

    @abstractmethod
    def statistics(self, rows: Rows) -> Tensors:
        """Return the statistics of these rows' inputs."""

    @abstractmethod
    def log_densities(self, opening: Tensors, x: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return how typical each row is of an opening's member, against the rows `x` as a whole.

        The values are finite, also for a hostile opening.
        """


class Family(ABC):
    """One kind of model, for one plan. Making one is cheap, and runs no model."""

    is_exact = False
    """Whether outputs are the same to the bit on every machine, so that no rounding is allowed."""
    reads_text = True
    """Whether `task init` may give it columns of free text."""
    extrapolates = False
    """Whether a step may be taken further than it went. A variance, for one, could go negative."""
    is_slow_to_run = False
    """Whether judges should try fewer steps in their search for the new model."""
    carries_proposals = False
    """Whether updates also say what the next round tries, which a round without gain must take."""
    has_output_layer = False
    """Whether it is a `NetworkFamily` whose last layer post-processing may rewrite."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.target = plan, target_of(plan.data)

    @classmethod
    def defaults(cls, kind: str, schema: Schema, validation_rows: int) -> Defaults:
        """Return settings that work unedited."""
        training = _drafted(schema, len(schema.columns) or prod(schema.input_shape))
        is_cheap = validation_rows * prod(schema.input_shape) <= _CHEAP_MEASUREMENT
        return Defaults(Model(kind=kind), training, Scoring(evaluations=256 if is_cheap else 80))

    def check(self) -> None:
        """Raise `InputError` if the model cannot be built for the plan's data and settings."""
        plan, post, averages = (
            self.plan,
            self.plan.post_processing,
            isinstance(self, AveragedFamily),
        )
        unsupported = {
            f'fusion.rule = "{plan.fusion.rule}"': not averages and plan.fusion.rule != "coalition",
            "the auditions of a drawn rounds.trainers": not averages and plan.holds_auditions,
            f'post_processing.method = "{post and post.method}"': (
                post and post.method != "gaussian_noise" and not self.has_output_layer
            ),
        }
        if setting := next(filter(unsupported.get, unsupported), None):
            raise InputError(f"model kind {plan.model.kind!r} does not support {setting}")
        self.layout()

    def dry_run(self) -> None:
        """Raise `InputError` if training would fail, before any stake depends on it."""
        if self.plan.dp_sgd:
            raise InputError(f"DP-SGD cannot train {self.plan.model.kind}. Delete [dp_sgd].")

    @abstractmethod
    def layout(self) -> Tensors:
        """Return zeros with the names, shapes and types of a model: float32 or int64."""

    def update_layout(self) -> Tensors:
        """Return zeros with the names, shapes and types of an update."""
        return self.layout()

    def opening_layout(self) -> Tensors:
        """Return zeros with the names, shapes and types of an opening."""
        extra = self.merger() or self.locator()
        return self.layout() | (extra.layout() if extra else {})

    def locator(self) -> Locator | None:
        """Return the family's way to weigh stacked openings row by row. It excludes a merger."""
        return None

    def merger(self) -> Merger | None:
        """Return the family's way to merge openings. Without one, their outputs are stacked."""
        return None

    def parameter_names(self) -> list[str]:
        """Return the model's tensors that are trained, as opposed to statistics and counters."""
        return [name for name, tensor in self.layout().items() if is_parameter(name, tensor)]

    @abstractmethod
    def first_model(self, validation: Rows | None = None) -> Tensors:
        """Return a model that knows the target's prior in `validation`, and no more.

        From any worse model, a member with shuffled labels would earn by teaching the prior.
        """

    def start_for_own_code(self, model: Tensors) -> Tensors:
        """Return the weights from which a member's script or Flower app trains that model."""
        return model

    @abstractmethod
    def train(self, model: Tensors, rows: Rows, at: LocalRound) -> Tensors:
        """Return a member's update. This is the family's own `LocalTrainer`."""

    def fit_opening(self, first: Tensors, rows: Rows, device: str) -> Tensors | None:
        """Return the model of an opening, or None to have `train` run until it stops gaining."""
        return None

    def local_path(self, start: Tensors, rows: Rows, device: str) -> Iterator[Tensors] | None:
        """Return models that go ever further from `start` towards fitting these rows alone.

        Cross-validation picks one by its position. With None, they come from rounds of `train`.
        """
        return None

    def blend(self, parts: Sequence[tuple[float, Tensors]]) -> Tensors | None:
        """Return one model whose outputs are the weighted sum of the parts', if there is one."""
        return None

    def plan_for(self, model: Tensors) -> Plan:
        """Return the plan whose layout a blend has, which may be larger than its parts."""
        return self.plan

    @abstractmethod
    def combine(self, base: Tensors, updates: Iterable[tuple[int, Tensors]]) -> Tensors:
        """Return a coalition's model, with the same bits on every machine.

        The updates come in trainer order, each with its weight in units of `WEIGHT_ONE`.
        """

    @abstractmethod
    def squared_norms(self, base: Tensors, update: Tensors) -> SquaredNorms:
        """Return the size of an update, in integers. Scoring rules clip by its ratio to others."""

    def inputs(self, x: NDArray[np.float32], device: str, *, judged: bool) -> NDArray[np.float32]:
        """Return `x` after any fixed work that is done only once for it, such as a backbone's."""
        return x

    @abstractmethod
    def predictor(self, like: Tensors, x: NDArray[np.float32], device: str = "cpu") -> Predictor:
        """Return a predictor for the rows `x`, which computes in the precision of `like`."""

    def predict(self, model: Tensors, x: NDArray[np.float32], device: str = "cpu") -> NDArray[Any]:
        """Return one model's outputs for the rows `x`."""
        return self.predictor(model, x, device).logits(model)

    def scorer(self, like: Tensors, rows: Rows, device: str) -> Predictor:
        """Return a predictor of what the target scores: under an `own_loss`, each row's loss."""
        return self.predictor(like, rows.x, device)

    def own_loss(self, device: str) -> OwnLoss | None:
        """Return the loss of a target that has none of its own."""
        return None

    def is_worth_summing(self, like: Tensors, rows: int, trainers: int) -> bool:
        """Return whether `sum_predictor` is faster than combining and predicting."""
        return False

    def sum_predictor(
        self, start: Tensors, ends: Mapping[int, Tensors], x: NDArray[np.float32], device: str
    ) -> SumPredictor:
        """Return a predictor of coalitions. It is asked for only if `is_worth_summing`."""
        raise NotImplementedError

    @property
    def model_file(self) -> Path | None:
        """The operator's Python file that builds the model, which a worker must admit as well."""
        return None

    def set_up_worker(self, device: str, model_file: Path | None) -> None:  # noqa: B027
        """Prepare another process to run this model. Raises `FedmeritError` if it cannot."""

    @property
    def runs_in_workers(self) -> bool:
        """Whether other processes may measure coalitions. They know only the built-in cases."""
        return all(type(one).__module__.startswith("fedmerit.") for one in (self, self.target))

    def export(self, model: Tensors, path: Path) -> None:
        """Write the model as one ONNX graph, from encoded rows to outputs."""
        raise InputError(
            f"A {self.plan.model.kind} model cannot be written as ONNX. `fedmerit predict` and "
            "fedmerit.load_model still run it."
        )


class AveragedFamily(Family):
    """A family whose update is a trained model, and whose coalition is a weighted sum of steps.

    Only these have public vectors and auditions, and take a fusion rule other than "coalition".
    """

    def combine(self, base: Tensors, updates: Iterable[tuple[int, Tensors]]) -> Tensors:
        return fuse(base, updates)

    def squared_norms(self, base: Tensors, update: Tensors) -> SquaredNorms:
        return squared_norms(base, update)


FAMILIES: dict[str, type[Family] | str] = {
    "linear": "fedmerit.learning.networks.dense:Linear",
    "trees": "fedmerit.learning.trees.family:Trees",
    "mlp": "fedmerit.learning.networks.dense:Mlp",
    "rules": "fedmerit.ctfl.family:Rules",
    "cnn": "fedmerit.learning.networks.convolutional:Cnn",
    "resnet20": "fedmerit.learning.networks.convolutional:ResNet20",
    "custom": "fedmerit.learning.custom.family:Custom",
    "hf": "fedmerit.learning.lora.family:Tuned",
}
"""By `model.kind`: a class, or "module:Class" for one that is imported on first use."""


def register_family(kind: str, family: type[Family]) -> None:
    """Let specs in this process name `family` as `model.kind`."""
    if FAMILIES.setdefault(kind, family) is not family:
        raise ValueError(f"there is already a model kind {kind!r}")


def family_class(kind: str) -> type[Family]:
    """Return the registered family. A spec only picks from the registry, and never names code."""
    if (found := FAMILIES.get(kind)) is None:
        raise InputError(
            f"there is no model kind {kind!r:.60}; choose one of {', '.join(FAMILIES)}"
        )
    return resolve_name(found) if isinstance(found, str) else found


def family_of(plan: Plan) -> Family:
    return family_class(plan.model.kind)(plan)


def suggest(schema: Schema, validation_rows: int, kind: str | None) -> Defaults:
    """Return the defaults of that kind of model, or of the simplest that suits the data.

    For a table, "auto" has the linear model's, and is settled when the task is created.
    """
    if kind and kind != AUTO_MODEL:
        return family_class(kind).defaults(kind, schema, validation_rows)
    usual = suggest(schema, validation_rows, "cnn" if schema.image else "linear")
    return usual._replace(model=Model(kind=kind)) if kind and not schema.image else usual


def layout(plan: Plan) -> Tensors:
    """Return zeros with the names, shapes and types of the plan's model."""
    return family_of(plan).layout()


def first_model(plan: Plan, validation: Rows | None = None) -> Tensors:
    """Return the model that the plan's task starts from."""
    return family_of(plan).first_model(validation)


def predict_classes(
    plan: Plan, model: Tensors, x: NDArray[np.float32], device: str = "cpu"
) -> NDArray[np.int64]:
    """Return each row's index into the schema's classes."""
    return np.asarray(family_of(plan).predict(model, x, device).argmax(axis=1))
