"""What reading a file showed: the rows that were dropped, and the values that do not fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf, sqrt
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedmerit.data.table import Table, distinct, listed, quoted
from fedmerit.documents.schema import CLIP

_FAR_SHARE = 0.05
"""More clipped values than this are no longer the tail of a skewed column."""
_SHIFTED = 3
"""Most of a column lies this many scales from the mean: pounds for kilograms, say."""
_SHRUNK = 30
"""A column is spread this many times less than the task's: thousands for ones, say."""
_ROWS_TO_JUDGE = 10
_MOST_UNLISTED = 1000


@dataclass
class Tally:
    rows: int = 0
    first: str = ""
    """Where the first of them is."""

    def add(self, rows: int, place: str) -> None:
        self.rows += rows
        self.first = self.first or place

    def mark(self, table: Table, name: str, chosen: NDArray[np.bool_]) -> None:
        if chosen.any():
            self.add(int(chosen.sum()), table.where(name, int(np.argmax(chosen))))


@dataclass
class Unlisted(Tally):
    """Values that are not among the task's categories or classes."""

    values: Counter[str] = field(default_factory=Counter)

    def mark(self, table: Table, name: str, chosen: NDArray[np.bool_]) -> None:
        super().mark(table, name, chosen)
        codes, texts = distinct(table.cells(name)[chosen])
        for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
            if text in self.values or len(self.values) < _MOST_UNLISTED:
                self.values[text] += count

    def commonest(self) -> list[str]:
        return [text for text, _ in self.values.most_common()]


@dataclass
class Spread:
    """A column's numbers beside the task's mean and scale."""

    mean: float
    scale: float
    low: float = inf
    high: float = -inf
    count: int = 0
    far: Tally = field(default_factory=Tally)
    shifted: Tally = field(default_factory=Tally)
    _sum: float = 0
    _squares: float = 0

    def standardise(
        self, table: Table, name: str, numbers: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Takes note of the numbers. The result is not clipped, and keeps its NaNs."""
        with np.errstate(over="ignore"):
            values = (numbers - self.mean) / self.scale
        if (present := ~np.isnan(values)).any():
            self.low = min(self.low, float(np.nanmin(numbers)))
            self.high = max(self.high, float(np.nanmax(numbers)))
            clipped = values[present].clip(-CLIP, CLIP)
            self.count += len(clipped)
            self._sum += float(clipped.sum())
            self._squares += float(np.square(clipped).sum())
            self.far.mark(table, name, np.abs(values) > CLIP)
            self.shifted.mark(table, name, np.abs(values) > _SHIFTED)
        return values

    def outside(self, far_share: float) -> Tally | None:
        """The rows that suggest another unit."""
        if self.count >= _ROWS_TO_JUDGE and self.shifted.rows > self.count / 2:
            return self.shifted
        is_infinite = self.low == -inf or self.high == inf
        return self.far if self.far.rows > far_share * self.count or is_infinite else None

    @property
    def is_shrunk(self) -> bool:
        # A column that is mostly zeros, such as a rare flag, may well be flat at one member.
        if self.count < _ROWS_TO_JUDGE or self.low == self.high or abs(self.mean) < self.scale / 4:
            return False
        spread = sqrt(max(self._squares / self.count - (self._sum / self.count) ** 2, 0))
        near_zero = max(abs(self.low), abs(self.high)) < abs(self.mean) / 2
        return near_zero and spread < 1 / _SHRUNK


@dataclass
class ColumnFindings:
    missing: int = 0
    unlisted: Unlisted = field(default_factory=Unlisted)
    spread: Spread | None = None
    far_share: float = _FAR_SHARE

    def unit_problem(self, path: Path, name: str) -> str | None:
        if not (spread := self.spread):
            return None
        figures = (
            f"it runs from {spread.low:g} to {spread.high:g}, where the task has a mean of "
            f"{spread.mean:g} and a scale of {spread.scale:g}; check the unit"
        )
        if outside := spread.outside(self.far_share):
            return (
                f"{outside.first}: far outside the task's range, in {outside.rows:,} row(s) of "
                f"{spread.count:,}: {figures}"
            )
        return (
            f"{path}: column {quoted(name)} is too small: {figures}" if spread.is_shrunk else None
        )


@dataclass
class Findings:
    path: Path
    rows: int = 0
    """Those that are used."""
    dropped: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """By reason."""
    columns: dict[str, ColumnFindings] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """How the reader took the file, where it had a choice."""

    def warnings(self) -> Iterator[str]:
        yield from self.remarks
        total = self.rows + sum(tally.rows for tally in self.dropped.values())
        for reason, tally in self.dropped.items():
            yield f"{tally.first}: {reason}; dropped {tally.rows:,} such row(s) of {total:,}"
        for name, column in self.columns.items():
            if column.missing == self.rows:
                yield f"{self.path}: column {quoted(name)} has no values"
            if problem := column.unit_problem(self.path, name):
                yield problem
            if (unlisted := column.unlisted).rows:
                yield (
                    f"{unlisted.first}: {unlisted.rows:,} row(s) of {self.rows:,} have a category "
                    "that the task does not list, and count as missing: "
                    + listed(unlisted.commonest(), 5)
                )
