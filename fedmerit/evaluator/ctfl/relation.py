"""Eq. 4 of CTFL: which members' rows are related to which test rows.

Only the rules that support a class bear on its rows, and on those alone many rows look alike, so
equal patterns are merged. They are then grouped by their heaviest rules, and a test pattern is
compared only with the groups that, taken together, fire enough of its rules.

The comparisons are matrix products. Their terms are whole numbers whose sums the float type holds
exactly, so no order of addition can change a result.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.activations import Patterns

Integers = NDArray[np.int64]

_GROUP = 192
_TEST_BLOCK = 4096
_MAX_COUNTS = 2**21


class ClassRelation:
    """The test rows that are predicted to be of one class, against the rows with that label."""

    def __init__(
        self, label: int, support: Integers, members: Sequence[Patterns], test: Patterns
    ) -> None:
        """`support` is the weight of each rule for this class. `test` has the true labels."""
        self.rules = np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
        self._weights = support[self.rules]
        own = [member[member.labels == label] for member in members]
        self._held, places = self._merged(own)
        order = np.argsort(places)
        self._places = places[order]
        self._owners = np.repeat(np.arange(len(own)), [len(lines) for lines in own])[order]
        self._copies = np.concatenate([lines.copies for lines in own])[order]

        self._test, self.places = self._merged([test])
        """For each test row, its pattern."""
        self._outcomes = np.zeros((2, len(self._test)), np.int64)
        np.add.at(self._outcomes, ((test.labels != label).astype(np.intp), self.places), 1)

        largest = max(support.sum(), len(test), *(lines.rows for lines in own))
        self._float: Any = np.float32 if largest < 2**24 else np.float64
        self._members = len(members)
        self._is_used = np.zeros(len(self._held), np.bool_)
        self._firings = np.zeros((2, len(members), len(self.rules)))

    def __len__(self) -> int:
        return len(self._test)

    def counts(self, tau: Fraction) -> Iterator[tuple[slice, Integers]]:
        """Blocks of test patterns, with each one's number of related rows at each member."""
        for block in _blocks(len(self._test), min(_TEST_BLOCK, _MAX_COUNTS // self._members + 1)):
            demands = self._demands(self._test[block], tau)
            outcomes = self._outcomes[:, block].astype(self._float)
            counts = np.zeros((self._members, len(demands)), self._float)
            for group in _blocks(len(self._held), _GROUP):
                self._compare(group, demands, outcomes, counts)
            yield block, counts.T.astype(np.int64)

    def used_rows(self) -> Integers:
        """Once `counts` has run: how many of each member's rows are related to some test row."""
        used = self._copies * self._is_used[self._places]
        return np.bincount(self._owners, used, self._members).astype(np.int64)

    def firings(self) -> NDArray[np.object_]:
        """Once `counts` has run: the weighted firings of `rules` in each member's rows.

        A row counts once for each test row that it is related to: first among the right ones, then
        among the wrong ones. The shape is (2, members, rules).
        """
        return np.asarray(self._firings.astype(np.int64) * self._weights.astype(object))

    def _merged(self, parts: Sequence[Patterns]) -> tuple[Patterns, Integers]:
        """The distinct patterns of `rules`, sorted by the heaviest, and where each line went."""
        bits = np.concatenate(
            [np.packbits(part.activations().take(self.rules, axis=1), axis=1) for part in parts]
        )
        same = np.zeros(len(bits), np.int64)
        return Patterns(bits, same, same, len(self.rules)).merged()

    def _demands(self, test: Patterns, tau: Fraction) -> NDArray[Any]:
        """Lines whose product with a pattern, and a last 1, is 1 or more just if it is related."""
        weighted = test.activations() * self._weights
        totals = weighted.sum(axis=1).astype(object)
        # Where no rule fires, Eq. 4 is 0/0, and nothing is related.
        needed = (-(-totals * tau.numerator // tau.denominator)).astype(np.int64).clip(1)
        return np.column_stack([weighted, 1 - needed]).astype(self._float)

    def _compare(
        self, group: slice, demands: NDArray[Any], outcomes: NDArray[Any], counts: NDArray[Any]
    ) -> None:
        patterns = self._held[group].activations()
        fired = np.ones((len(patterns), len(self.rules) + 1), self._float)
        fired[:, :-1] = patterns
        within_reach = np.flatnonzero(demands @ fired.max(axis=0) > 0)
        related = fired @ demands.take(within_reach, axis=0).T
        related.clip(0, 1, out=related)

        owners, holdings = self._holdings(group, len(patterns))
        cells = owners[:, None] * len(demands) + within_reach
        np.add.at(counts.ravel(), cells.ravel(), (holdings.astype(self._float) @ related).ravel())
        for outcome, test_rows in enumerate(outcomes):
            uses = related @ test_rows[within_reach]
            self._is_used[group] |= uses > 0
            self._firings[outcome, owners] += (holdings * uses) @ fired[:, :-1]

    def _holdings(self, group: slice, size: int) -> tuple[Integers, NDArray[np.float64]]:
        """The members with rows in a group, and how many each has of each of its patterns."""
        lines = slice(*self._places.searchsorted([group.start, group.stop]))
        owners = np.flatnonzero(np.bincount(self._owners[lines]))
        cells = owners.searchsorted(self._owners[lines]) * size + self._places[lines] - group.start
        holdings = np.bincount(cells, self._copies[lines], len(owners) * size)
        return owners, holdings.astype(np.float64).reshape(len(owners), size)


def _blocks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
