"""What a scoring rule is: exact arithmetic from a table of utilities to scores and a new model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedmerit.aggregator.lengths import SquaredLengths
from fedmerit.documents.learning import Scoring
from fedmerit.documents.report import WEIGHT_ONE, Game, Method

Metric = Literal["loss", "accuracy"]


class Mix(NamedTuple):
    """Names one model that can be built from a round's updates."""

    game: Game | Literal["fused"]
    """A fused one is built by the spec's fusion rule, from updates that are not clipped."""
    coalition: int

    def weights(self, clips: Sequence[int]) -> tuple[int, ...]:
        parts = len(clips) if self.game == "plain" else self.coalition.bit_count()
        return tuple(
            (WEIGHT_ONE if self.game == "fused" else clip) // parts
            if self.coalition >> trainer & 1
            else 0
            for trainer, clip in enumerate(clips)
        )


Table = Callable[[Mix], int]
"""The evaluator's table measures; a checker's looks up what the report says."""


@dataclass(frozen=True)
class Outcome:
    values: list[int]
    """Shapley values, rounded."""
    scores: list[int]
    """What is paid."""
    method: Method
    new_model: Mix


@dataclass(frozen=True)
class Rule:
    metric: Metric
    clip: Callable[[Sequence[SquaredLengths]], list[int]]
    decide: Callable[[Table, int, Scoring, bytes], Outcome]
    """Takes the table, the number of trainers, the spec's settings and the round's seed."""
