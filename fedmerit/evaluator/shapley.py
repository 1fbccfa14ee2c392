"""Shapley values, exact or sampled, in exact arithmetic.

Inside the package a coalition is a bit mask and its utility an integer, so values follow from the
utilities and the seed alone, whatever the machine.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256
from itertools import accumulate
from math import comb, isfinite

from fedmerit.documents.report import Method

MAX_PLAYERS_WITHOUT_BUDGET = 20
_FLOAT_UNIT = 2**1074
"""Every finite float times this is an integer."""

Utility = Callable[[int], int]


@dataclass(frozen=True)
class Truncation:
    """Cut an order after `run` prefixes in a row within `tolerance` * |v(all)| of v(all)."""

    tolerance: Fraction
    run: int


LOSSLESS = Truncation(Fraction(0), 6)
"""Cuts only where nothing is left to share out, so the values still add up."""


@dataclass(frozen=True)
class Estimate:
    values: list[Fraction]
    method: Method


def shapley(
    utility: Callable[[frozenset[int]], float], n: int, budget: int | None = None, seed: int = 0
) -> list[float]:
    """The Shapley values of players 0 to n - 1.

    `utility` is called at most `budget` times, and never twice for one coalition. The values are
    exact with no budget or one of at least 2**n. Otherwise they are a truncated Monte-Carlo
    estimate that `seed` fixes, which needs a budget of at least n + 1. Either way they add up to
    utility(everyone) - utility(nobody).
    """

    def integer_utility(coalition: int) -> int:
        players = members_of(coalition)
        value = float(utility(frozenset(players)))
        if not isfinite(value):
            raise ValueError(f"the utility of coalition {players} is {value}")
        numerator, denominator = value.as_integer_ratio()
        return numerator * (_FLOAT_UNIT // denominator)

    if n < 0:
        raise ValueError(f"n is the number of players, so it cannot be {n}")
    if budget is None and n > MAX_PLAYERS_WITHOUT_BUDGET:
        raise ValueError(f"exact values for {n} players need 2**{n} calls; give a budget")
    calls = 2 ** int(n) if budget is None else int(budget)
    result = estimate(integer_utility, int(n), calls, str(seed).encode())
    return [float(value / _FLOAT_UNIT) for value in result.values]


def estimate(
    utility: Utility, players: int, budget: int, seed: bytes, truncation: Truncation = LOSSLESS
) -> Estimate:
    """Exact values if `budget` calls allow, and sampled ones otherwise."""
    if budget >= 2**players:
        return Estimate(_exact(utility, players), "exact")
    if budget <= players:
        raise ValueError(
            f"a budget of {budget} is too small for {players} players; one order of them takes "
            f"{players + 1} calls"
        )
    known = _Known(utility)
    orders = _affordable_orders(known, players, budget, seed)
    return over_orders(known.__getitem__, players, orders, truncation)


def over_orders(
    utility: Utility, players: int, orders: Iterable[Sequence[int]], truncation: Truncation
) -> Estimate:
    """Each player's mean gain on joining those before it. After a cut, the rest gain 0."""
    nobody, everyone = utility(0), utility(2**players - 1)
    margin = truncation.tolerance * abs(everyone)
    gains, count = [0] * players, 0
    for order in orders:
        count += 1
        before, run = nobody, 0
        for player, prefix in zip(order, _prefixes(order), strict=True):
            after = utility(prefix)
            gains[player] += after - before
            before = after
            run = run + 1 if abs(after - everyone) <= margin else 0
            if run == truncation.run:
                break
    return Estimate([Fraction(gain, count) for gain in gains], count)


def members_of(coalition: int) -> list[int]:
    return [player for player in range(coalition.bit_length()) if coalition >> player & 1]


def _exact(utility: Utility, players: int) -> list[Fraction]:
    table = [utility(coalition) for coalition in range(2**players)]
    values = []
    for player in range(players):
        gains_by_size = [0] * players
        for others, without in enumerate(table):
            if not others >> player & 1:
                gains_by_size[others.bit_count()] += table[others | 1 << player] - without
        means = (Fraction(gain, comb(players - 1, size)) for size, gain in enumerate(gains_by_size))
        values.append(sum(means, Fraction(0)) / players)
    return values


class _Known(dict[int, int]):
    """The utilities asked for so far."""

    def __init__(self, utility: Utility) -> None:
        self._utility = utility

    def __missing__(self, coalition: int) -> int:
        self[coalition] = self._utility(coalition)
        return self[coalition]


def _affordable_orders(
    known: _Known, players: int, budget: int, seed: bytes
) -> Iterator[list[int]]:
    """Random orders, each with its reverse, while the budget would cover them uncut.

    One such pair is already exact in a game where players interact only two at a time. The number
    of pairs is capped as well, since orders that are cut early may cost nothing.
    """
    for number in range(budget):
        order = _shuffled(players, seed, number)
        prefixes = {*_prefixes(order), *_prefixes(order[::-1])}
        if len(known) + sum(prefix not in known for prefix in prefixes) > budget:
            if number == 0:
                yield order
            return
        yield order
        yield order[::-1]


def _shuffled(players: int, seed: bytes, number: int) -> list[int]:
    """Sorted by hash, because the streams of `random` and NumPy may change between versions."""
    return sorted(
        range(players), key=lambda player: sha256(seed + b"/%d/%d" % (number, player)).digest()
    )


def _prefixes(order: Sequence[int]) -> Iterator[int]:
    return accumulate(1 << player for player in order)
