"""Where the lines, dots and ticks go in the charts of a measure by round."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from math import ceil, floor

from fedmerit.documents.factsheet import RoundFacts

MEASURES = ("accuracy", "precision", "recall", "f1")
LEFT, RIGHT, TOP, BOTTOM = 42, 322, 10, 140
"""The plot's edges, in the SVG's own units."""
MOST_DOTS = 30
MOST_STEPS = 5


@dataclass(frozen=True)
class Point:
    round: RoundFacts
    value: float
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    measure: str
    points: list[Point]
    x_ticks: dict[int, float]
    percent_ticks: dict[int, float]
    left: int = LEFT
    right: int = RIGHT
    bottom: int = BOTTOM

    @property
    def path(self) -> str:
        """The line breaks at a round with no measure, so that it shows nothing unmeasured."""
        measured = {point.round.number for point in self.points}
        return "".join(
            f"L{point.x} {point.y}"
            if point.round.number - 1 in measured
            else f"M{point.x} {point.y}h0"
            for point in self.points
        )

    @property
    def dots(self) -> list[Point]:
        if len(self.points) <= MOST_DOTS:
            return self.points
        return self.points[-1:]


def charts(rounds: Sequence[RoundFacts]) -> list[Chart]:
    """One for each measure that was taken, all on the same axes."""
    measured = [facts for facts in rounds if facts.kind != "closing" and facts.measures]
    values = [facts.measures[m] for facts in measured for m in MEASURES if m in facts.measures]
    if not values:
        return []
    first, last = measured[0].number, measured[-1].number
    percents = _percent_ticks(min(values), max(values))

    def x(number: int) -> float:
        along = (number - first) / (last - first) if last > first else 0.5
        return round(LEFT + 8 + along * (RIGHT - LEFT - 16), 1)

    def y(percent: float) -> float:
        up = (percent - percents[0]) / (percents[-1] - percents[0])
        return round(BOTTOM - up * (BOTTOM - TOP), 1)

    x_ticks = {number: x(number) for number in _round_ticks(first, last)}
    percent_ticks = {percent: y(percent) for percent in percents}
    drawn = []
    for measure in MEASURES:
        points = [
            Point(facts, value, x(facts.number), y(100 * value))
            for facts in measured
            if (value := facts.measures.get(measure)) is not None
        ]
        if points:
            drawn.append(Chart(measure, points, x_ticks, percent_ticks))
    return drawn


def _step(span: float) -> int:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return int(next(step for step in steps if span <= step * MOST_STEPS))


def _percent_ticks(least: float, most: float) -> range:
    step = _step(100 * (most - least))
    top = max(ceil(round(100 * most, 6) / step), 1)
    bottom = min(floor(round(100 * least, 6) / step), top - 1)
    return range(bottom * step, top * step + 1, step)


def _round_ticks(first: int, last: int) -> list[int]:
    step = _step(last - first)
    clear_of_first = ceil((first + step / 2) / step) * step
    return [first, *range(clear_of_first, last + 1, step)]
