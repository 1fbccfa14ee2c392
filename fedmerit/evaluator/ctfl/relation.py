"""Eq. 4 of CTFL: which members' rows are related to which test rows.

Only the rules that support a class bear on its rows, and on those rules alone most rows look
alike. So equal patterns are merged, and the rest is a matrix product. Its terms are whole numbers
whose sum the float type holds exactly, so no order of addition can change the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.activations import Patterns

Integers = NDArray[np.int64]

_TEST_BLOCK = 512
_MEMBER_BLOCK = 512


class ClassRelation:
    """The test rows that are predicted to be of one class, against the rows with that label."""

    def __init__(
        self, label: int, support: Integers, members: Sequence[Patterns], test: Patterns
    ) -> None:
        """`support` is the weight of each rule for this class. `test` has the true labels."""
        self._rules = np.flatnonzero(support)
        self._weights = support[self._rules]
        mask = np.packbits(support > 0)
        own = (member[member.labels == label] for member in members)
        self._members = [replace(rows, bits=rows.bits & mask).merged()[0] for rows in own]
        seen = replace(test, bits=test.bits & mask, labels=np.zeros_like(test.labels))
        self._test, self.places = seen.merged()
        """For each test row, its pattern."""
        self._outcomes = np.zeros((2, len(self._test)), np.int64)
        np.add.at(self._outcomes, ((test.labels != label).astype(np.intp), self.places), 1)
        largest = max(support.sum(), len(test), *(member.rows for member in self._members))
        self._float: Any = np.float32 if largest < 2**24 else np.float64
        self._uses = [np.zeros((2, len(member)), np.int64) for member in self._members]

    def __len__(self) -> int:
        return len(self._test)

    def counts(self, tau: Fraction) -> Iterator[tuple[slice, Integers]]:
        """Blocks of test patterns, with each one's number of related rows at each member."""
        for block in _blocks(len(self._test), _TEST_BLOCK):
            weighted = self._fired(self._test[block]) * self._weights
            # Where no rule fires, Eq. 4 is 0/0, and nothing is related.
            needed = [
                max(1, -(-total * tau.numerator // tau.denominator))
                for total in weighted.sum(axis=1).tolist()
            ]
            yield block, self._count(weighted, np.array(needed), self._outcomes[:, block])

    def used_rows(self) -> list[int]:
        """Once `counts` has run: how many of each member's rows are related to some test row."""
        pairs = zip(self._members, self._uses, strict=True)
        return [int(member.copies[uses.any(axis=0)].sum()) for member, uses in pairs]

    def firings(self, member: int) -> Iterator[tuple[int, int, int]]:
        """Once `counts` has run: each rule, with its weighted firings in the member's rows.

        A row counts once for each test row that it is related to: first the right ones, then the
        wrong ones.
        """
        rows, uses = self._members[member], self._uses[member]
        fired = np.zeros((2, len(self._rules)), np.int64)
        for block in _blocks(len(rows), _MEMBER_BLOCK):
            fired += (uses[:, block] * rows.copies[block]) @ self._fired(rows[block])
        for rule, weight, (right, wrong) in zip(
            self._rules.tolist(), self._weights.tolist(), fired.T.tolist(), strict=True
        ):
            yield rule, weight * right, weight * wrong

    def _count(self, *integers: NDArray[Any]) -> Integers:
        weighted, needed, outcomes = (array.astype(self._float) for array in integers)
        counts = np.zeros((len(weighted), len(self._members)), np.int64)
        for at, (member, uses) in enumerate(zip(self._members, self._uses, strict=True)):
            for block in _blocks(len(member), _MEMBER_BLOCK):
                overlap = self._fired(member[block]).astype(self._float) @ weighted.T
                related = np.greater_equal(overlap, needed, out=overlap)
                copies = member.copies[block].astype(self._float)
                counts[:, at] += (copies @ related).astype(np.int64)
                uses[:, block] += (outcomes @ related.T).astype(np.int64)
        return counts

    def _fired(self, patterns: Patterns) -> NDArray[np.bool_]:
        return patterns.activations()[:, self._rules]


def _blocks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
