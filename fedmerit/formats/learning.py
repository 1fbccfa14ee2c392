"""The parts of a spec that say how a model is trained, scored, fused and post-processed."""

from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from fedmerit.formats.base import Digest, Record
from fedmerit.formats.schema import FEW, Word
from fedmerit.formats.terms import MAX_ROUNDS, MAX_TRAINERS

MAX_EVALUATIONS = 65_536
MAX_STEPS = 10**9
DEFAULT_BOUNDS = 10

Estimator = Literal["fit", "tmc", "ends"]
SCORING_RULES = ["merit", "paper"]
"""The names that `scoring.rule` takes. `evaluator.registry.register` adds to them."""

MIN_NOISE, MAX_NOISE = 0.01, 1e5

MAX_POOLED_ROWS = 10**6
MAX_POOLED_VALUES = 2**29
"""Of all members together, since every judge holds them in memory."""

Measure = Literal["accuracy", "f1"]
_FOR_ANY_METHOD = ("method", "column", "favoured")


TREES_A_ROUND = 24
FOR_TREES = {"trees": 1024, "depth": 5, "least_rows": FEW, "bins": 48}
"""The keys of `Model` that only trees have, and what each is if it is unset."""


def _for_trees(least: int, most: int, description: str) -> Any:
    """Return an optional field. Unset it is not stored, so that older specs keep their bytes."""
    return Field(None, ge=least, le=most, description=description, exclude_if=lambda it: it is None)


MAX_BASE_MEGABYTES = 8100


class Lora(Record):
    """A pretrained model and its adapters. `Model.frozen_hash` pins its files."""

    base: str | None = Field(
        None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)?$", max_length=200
    )
    """Its name on the hub. With none, every member needs its folder."""
    revision: str | None = Field(None, pattern=r"^[0-9a-f]{40}$")
    megabytes: int | None = Field(None, ge=1, le=MAX_BASE_MEGABYTES)
    rank: int = Field(48, ge=1, le=256)
    layers: int | None = Field(None, ge=1, le=256)
    tokens: int = Field(256, ge=8, le=8192)


class Model(Record):
    kind: str = Field(
        "linear",
        description="linear, trees, mlp or rules; for images cnn or resnet20; hf for text; or "
        'custom, with a file. With "auto", linear or trees is chosen when the task is created or '
        "run.",
    )
    file: str | None = Field(
        None,
        min_length=1,
        description="The Python file that builds a custom model, or a base model's folder, "
        "relative to this file. It is not published: each member needs a copy.",
    )
    file_hash: Digest | None = Field(None, description="That file's SHA-256.")
    frozen_hash: Digest | None = Field(None, description="Of the tensors that do not travel.")
    lora: Lora | None = Field(
        None,
        exclude_if=lambda lora: lora is None,  # a spec of format 1 keeps its bytes
        description='For the kind "hf": the `base` model on the Hugging Face hub, unless `file` is '
        "its folder; the adapters' `rank`; how many upper `layers` get them, by default a third; "
        "and the most `tokens` that are read of a text.",
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = Field(
        (64,),
        min_length=1,
        max_length=32,
        description="The widths of the mlp's hidden layers. For rules, each number is a layer of "
        "that many AND rules and as many OR rules. Other kinds ignore it.",
    )
    bounds: int | None = Field(
        None, ge=1, le=1000, description="The most values that rules can compare a number with."
    )
    binning: Literal["quantiles", "random"] | None = Field(
        None,
        description='Where the bounds lie: at "quantiles" of the distinct values in the validation '
        'set, or at "random" within their range, as in the CTFL paper.',
    )
    activation: Literal["cubic", "product"] | None = Field(
        None,
        description='The soft AND and OR that give rules their gradient: "cubic", or the CTFL '
        'paper\'s "product".',
    )
    trees: int | None = _for_trees(
        64,
        4096,
        f"The most trees that the model holds. A round adds up to {TREES_A_ROUND}, and a full "
        "model has its leaves fitted again.",
    )
    depth: int | None = _for_trees(1, 8, "The most splits from a tree's root to a leaf.")
    least_rows: int | None = _for_trees(
        FEW,
        10_000,
        "No split or sum that a member sends rests on fewer of its rows, or groups.",
    )
    bins: int | None = _for_trees(
        2, 256, "How many quantiles of a number trees may split at. They follow from data.summary."
    )


class Training(Record):
    learning_rate: float = Field(
        0.2,
        gt=0,
        le=1000,
        description="The first step size of a round. It then falls to zero, except for rules.",
    )
    momentum: float = Field(0.5, ge=0, lt=1, description="The momentum, reset every round.")
    weight_decay: float = Field(0.0, ge=0, le=1000, description="The L2 penalty on weights.")
    caution: float = Field(
        0.2,
        ge=0,
        le=0.9,
        description="How far the model's outputs are held back towards the class frequencies. "
        "Where a model is too sure, a member with random labels earns by blurring it.",
    )
    unskew: bool = Field(
        True,
        description="A member allows for how its own class frequencies differ from the task's, so "
        "that it does not teach them to the model. The rule model always does, and DP-SGD never.",
    )
    epochs: int = Field(
        5, ge=1, le=10_000, description="Passes over a member's rows in a round, up to max_steps."
    )
    max_steps: int = Field(
        50, ge=1, le=MAX_STEPS, description="The most steps that a member takes in a round."
    )
    batch_size: int = Field(32, ge=2, le=2**20, description="Rows a step.")
    max_batch_size: int = Field(
        512,
        ge=2,
        le=2**20,
        description="A member whose epochs do not fit in max_steps takes larger batches, up to "
        "this size.",
    )


def _known_rule(name: str) -> str:
    if name not in SCORING_RULES:
        raise ValueError(f"it must be {' or '.join(map(repr, SCORING_RULES))}")
    return name


class Scoring(Record):
    rule: Annotated[str, AfterValidator(_known_rule)] = Field(
        "merit",
        description='"merit" pays for how far a model of each member\'s rows lowers the validation '
        'loss. "paper" pays each round\'s updates by accuracy, as FLBS does, and is easy to game.',
    )
    evaluations: int = Field(
        256,
        gt=MAX_TRAINERS,
        le=MAX_EVALUATIONS,
        description="The most coalitions measured for a round's scores. K trainers get exact "
        'Shapley values if this is 2^K or more and the estimator is not "ends".',
    )
    estimator: Estimator = Field(
        "fit",
        description='"merit" only: sampled values come from a "fit" to coalitions and their '
        'complements, or from random orders ("tmc"), which is less precise. "ends" measures only '
        "2K + 2 coalitions as a rule. Under 3K + 4 evaluations, orders are always used.",
    )
    slack: float | None = Field(
        None,
        gt=0,
        le=1,
        description='"merit" only: the new model averages as many of the best trainers as keep its '
        "loss within this much of the least. Unset, it is 2 over the validation rows.",
    )
    truncation: float = Field(
        0.01,
        ge=0,
        le=1,
        description='"paper" only: a sampled order is cut once its accuracy stays within this '
        "fraction of the accuracy of all trainers together.",
    )
    truncation_run: int = Field(
        6,
        ge=1,
        le=MAX_TRAINERS,
        description='"paper" only: for how many trainers in a row it must stay there.',
    )


class Fusion(Record):
    rule: Literal["coalition", "fedavg", "krum", "multi_krum", "median", "trimmed_mean"] = Field(
        "coalition",
        description='How updates become the new model. "coalition" averages those that the scoring '
        'rule picks. The others are "fedavg", "krum", "multi_krum", "median" and "trimmed_mean". '
        "They neither clip updates nor heed the scores.",
    )
    faulty: int = Field(
        0,
        ge=0,
        lt=MAX_TRAINERS,
        description='"krum" and "multi_krum" only: how many bad trainers to allow for. That takes '
        "twice as many trainers, and three more.",
    )
    keep: int | None = Field(
        None,
        ge=1,
        le=MAX_TRAINERS,
        examples=[3],
        description='"multi_krum" only: how many updates are averaged. Unset, it is the number of '
        "updates less `faulty`.",
    )
    trim: float = Field(
        0.2,
        ge=0,
        lt=0.5,
        description='"trimmed_mean" only: the part of the values that is dropped at each end.',
    )


class Stop(Record):
    target_accuracy: float | None = Field(
        None,
        gt=0,
        le=1,
        examples=[0.95],
        description="Training stops early once the model has this accuracy on the validation set.",
    )
    plateau_rounds: int | None = Field(
        None,
        ge=1,
        le=MAX_ROUNDS,
        examples=[3],
        description="Training stops early after this many rounds in a row without a gain.",
    )
    plateau_gain: float = Field(
        0.001,
        ge=0,
        le=1000,
        description="How far the validation loss must fall, since the last gain, to be a gain.",
    )
    rest: Literal["refund", "pay"] = Field(
        "pay",
        description='The budget of the rounds that an early stop saves: "pay" it to the members, '
        'or "refund" it to the initiator, which they are told before they join.',
    )

    @property
    def enabled(self) -> bool:
        return self.target_accuracy is not None or self.plateau_rounds is not None


class DpSgd(Record):
    epsilon: float = Field(
        ge=0.1, le=100, description="The most that a member spends, over all rounds together."
    )
    delta: float = Field(
        1e-6, ge=1e-12, le=1e-4, description="Keep it well below 1 / a member's rows."
    )
    clip_norm: float = Field(
        3.0,
        ge=1e-6,
        le=1000,
        description="Each row's gradient is cut to this length, and the noise grows with it. Too "
        "short a cut leaves the model too sure, and then a member with random labels earns.",
    )


class Mechanism(Record):
    """How one member makes each of its updates."""

    noise: float = Field(ge=MIN_NOISE, le=MAX_NOISE)
    """The standard deviation, in clipping norms."""
    rate: float = Field(ge=1e-12, le=1)
    """The chance that a row is in a batch."""
    steps: int = Field(ge=1, le=MAX_STEPS)


class PrivacyClaim(Record):
    mechanism: Mechanism
    updates: int = Field(ge=1, lt=2**32)
    """How many the member has made in this task, this one included."""
    epsilon: float = Field(ge=0)
    """Spent on all of them, at the spec's delta."""


class Pool(Record):
    share: float = Field(
        0.1,
        gt=0,
        le=0.5,
        description="The part of its rows that each trainer gives to the validation set. They "
        "leave its machine, and it does not train on them.",
    )
    max_rows: int = Field(
        500, ge=1, le=MAX_POOLED_ROWS, description="The most rows that one trainer gives."
    )

    def check_size(self, trainers: int, features: int) -> None:
        most = min(MAX_POOLED_ROWS, MAX_POOLED_VALUES // features) // trainers
        if self.max_rows > most:
            raise ValueError(
                f"pool.max_rows is {self.max_rows:,}, and with {trainers} members and "
                f"{features:,} features a row the limit is {most:,}; lower it"
            )

    def count(self, rows: int) -> int:
        """Return how many rows a member with this many gives."""
        # Exact, since a hostile member's claim of its rows may not fit in a float.
        return min(max(1, round(Fraction(self.share) * rows)), self.max_rows)


class Ctfl(Record):
    tau: float = Field(
        0.9,
        gt=0,
        le=1,
        description="A member's row is related to a test row if it fires this share, by weight, "
        "of the rules that spoke for the test row's prediction.",
    )
    delta: int = Field(
        1,
        ge=1,
        le=10**9,
        description="How many related rows a member needs to share in a test row's macro score.",
    )
    metric: Measure = Field(
        "accuracy",
        description='What the scores share out: "accuracy", or "f1", averaged over the classes.',
    )
    shapley_cap: int = Field(
        2,
        ge=1,
        le=1000,
        description="A member's share of CTFL pay is at most this many times its share of the "
        "Shapley scores, since activations are only self-reported.",
    )
    epsilon: float | None = Field(
        None,
        gt=0,
        le=100_000,
        description="Members randomise what they report, so that each row, with all its rules and "
        "its label, is this differentially private. Without it they report the truth.",
    )


class _Method(NamedTuple):
    settings: tuple[str, ...]
    guarantee: str


_METHODS = {
    "gaussian_noise": _Method(
        ("std",),
        "Every parameter gets Gaussian noise of the stated size, which anyone can recompute bit "
        "for bit. The trained model, all updates and the noise's seed are public, so this gives "
        "no differential privacy against anyone who reads the chain.",
    ),
    "fine_tuning": _Method(
        ("data", "steps"),
        "The output layer is trained for the stated steps on the public data set that the spec "
        "names, and no other layer changes. The loss on that set does not rise, but accuracy and "
        "fairness on any other data may get worse.",
    ),
    "demographic_parity": _Method(
        ("column", "favoured"),
        "Each group gets its own threshold, so that all get the favoured class at one rate on the "
        "validation set, as nearly as its rows allow. New data will differ by sampling error, "
        "accuracy usually falls, other measures of fairness may get worse, and the model treats "
        "rows differently by their group.",
    ),
    "equal_opportunity": _Method(
        ("column", "favoured"),
        "Each group gets its own threshold, so that the favoured class has one recall in all of "
        "them on the validation set, as nearly as its rows allow. New data will differ by sampling "
        "error, bias in the labels stays, other measures of fairness may get worse, and the model "
        "treats rows differently by their group.",
    ),
}


class PostProcessing(Record):
    method: str = Field(description=f"One of {', '.join(_METHODS)}.")
    column: Word | None = Field(
        None, description="A categorical column. Fairness is measured between its categories."
    )
    favoured: Word | None = Field(None, description="The class that is the good outcome.")
    std: float | None = Field(None, gt=0, le=10, description="The noise's standard deviation.")
    data: str | None = Field(
        None,
        min_length=1,
        description="The rows to fine-tune on, relative to this file. They are published, and "
        "the spec names them by CID.",
    )
    steps: int | None = Field(
        None, ge=1, le=100_000, description="Steps of gradient descent, each over all those rows."
    )

    @property
    def guarantee(self) -> str:
        """What the method does and does not guarantee."""
        return _METHODS[self.method].guarantee

    @property
    def shifts_groups(self) -> bool:
        """Whether the method gives each category of `column` an offset in the model's outputs."""
        return "column" in _METHODS[self.method].settings

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in _METHODS:
            raise ValueError(f"choose one of {', '.join(_METHODS)}")
        return method

    @model_validator(mode="after")
    def _settings_are_the_methods(self) -> Self:
        settings = _METHODS[self.method].settings
        for key, value in self:
            if value is None and key in settings:
                raise ValueError(f"{self.method} needs {' and '.join(settings)}; add {key}")
            if value is not None and key not in (*settings, *_FOR_ANY_METHOD):
                raise ValueError(f"{self.method} does not use {key}; delete it")
        if (self.column is None) != (self.favoured is None):
            raise ValueError("measuring fairness needs both column and favoured; add the other")
        return self
