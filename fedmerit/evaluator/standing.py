"""How `merit` turns a round's Shapley values into pay, in exact arithmetic.

The contract sums three numbers for each member: its plain values, its novel values, and the changes
in the standing that follows from those two sums.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from fedmerit.evaluator.rule import Totals

DEDUCTIBLE = Fraction(1, 5)
"""Of the mean novel total. A lucky or clever guess gets some novel value without any data."""
NOVEL_SLACK = 2
"""Novel values are the noisier ones, so they only bound a standing, and loosely."""
_LEAST_AGREEMENT = Fraction(1, 4)
"""Or one member could void a round for all with a harmful update, and not be charged for it."""
_MOST_CHANGE = 2**62


def counted(plain: Sequence[int], novel: Sequence[int], change: int) -> tuple[list[int], list[int]]:
    """The values, scaled so that a round gives or takes no more than its `change` of the loss."""
    size = _size(plain)
    pot = min(change, size) * _agreement(plain)
    return _scaled(plain, pot, size), _scaled(novel, pot, max(_size(novel), size))


def changes(
    totals: Mapping[int, Totals], members: Sequence[int], plain: Sequence[int], novel: Sequence[int]
) -> list[Totals]:
    """What a round adds to the totals of the members that it scored."""
    after = dict(totals)
    for member, first, second in zip(members, plain, novel, strict=True):
        was = totals.get(member, Totals())
        after[member] = Totals(was.paid, was.plain + first, was.novel + second)
    all_plain = sum(max(0, one.plain) for one in after.values())
    novels = [one.novel for one in after.values() if one.novel > 0]
    all_novel = sum(novels)

    def change(now: Totals) -> int:
        share = Fraction(now.novel, all_novel) - DEDUCTIBLE / len(novels) if novels else 0
        standing = min(now.plain, max(0, round(NOVEL_SLACK * share * all_plain)))
        return max(-_MOST_CHANGE, min(standing - now.paid, _MOST_CHANGE))

    rows = zip(members, plain, novel, strict=True)
    return [Totals(change(after[member]), first, second) for member, first, second in rows]


def _size(values: Sequence[int]) -> int:
    """The gains together or the losses together, whichever is more."""
    return max(sum(max(0, value) for value in values), sum(max(0, -value) for value in values))


def _agreement(values: Sequence[int]) -> Fraction:
    """On a plateau gains and losses cancel. They are then mostly luck, and the same every round."""
    return max(_LEAST_AGREEMENT, Fraction(sum(values), sum(map(abs, values)) or 1))


def _scaled(values: Sequence[int], pot: Fraction, size: int) -> list[int]:
    return [round(Fraction(value * pot, size or 1)) for value in values]
