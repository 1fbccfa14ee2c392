"""What a scoring rule is: exact arithmetic from a table of utilities to scores and a new model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedmerit.documents.learning import Scoring
from fedmerit.documents.report import Game, Method
from fedmerit.evaluator.clipping import SquaredLengths

Metric = Literal["loss", "accuracy"]


class Mix(NamedTuple):
    """Names one model that can be built from a round's updates."""

    game: Game
    coalition: int

    def weights(self, clips: Sequence[int]) -> tuple[int, ...]:
        parts = len(clips) if self.game == "plain" else self.coalition.bit_count()
        return tuple(
            clip // parts if self.coalition >> trainer & 1 else 0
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
