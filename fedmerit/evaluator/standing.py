"""How `merit` turns a round's Shapley values into pay, in exact arithmetic.

The contract sums three numbers for each member: its plain values, its novel values, and the changes
in the standing that follows from those two sums.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil

from fedmerit.documents.report import SCORE_ONE
from fedmerit.evaluator.rule import Totals

DEDUCTIBLE = Fraction(1, 5)
"""Of the mean novel total. A lucky or clever guess gets some novel value without any data."""
NOVEL_SLACK = 2
"""Novel values are the noisier ones, so they only bound a standing, and loosely."""
_LEAST_AGREEMENT = Fraction(1, 4)
"""Or one member could void a round for all with a harmful update, and not be charged for it."""
_MOST_LIFT = 100
_MOST_NOVEL_LIFT = 32
_MOST_CHANGE = 2**62


def counted(
    plain: Sequence[int], novel: Sequence[int], change: int, lap: int | None
) -> tuple[list[int], list[int]]:
    """The values, scaled so that a round gives or takes no more than its `change` of the loss.

    With turns, whoever is drawn first would take nearly all. So each round of a lap counts alike,
    unless it changes next to nothing.
    """
    plain_size, novel_size = _size(plain), _size(novel)
    pot: Fraction | int
    if lap is None:
        pot, novel_size = min(change, plain_size) * _agreement(plain), max(novel_size, plain_size)
    else:
        pot = min(change * _MOST_LIFT, SCORE_ONE // lap**2)
        novel_size = max(novel_size, plain_size // _MOST_NOVEL_LIFT)
    return _scaled(plain, pot, plain_size), _scaled(novel, pot, novel_size)


def lap_of(number: int, trainers: int | str, members: int) -> int | None:
    """A lap is the rounds that give each member one turn. None if nobody has to wait for one."""
    if isinstance(trainers, str) or trainers >= members:
        return None
    return max(1, ceil(Fraction(((number - 1) * trainers + 1), members)))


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


def _scaled(values: Sequence[int], pot: Fraction | int, size: int) -> list[int]:
    return [round(Fraction(value * pot, size or 1)) for value in values]
