"""Shapley values, exact or sampled.

Inside the package a coalition is a bit mask and its utility an integer, so values follow from the
utilities and the seed alone, whatever the machine. Version 1 of the scoring rules depends on these
very samples, so another way to sample is a new estimator.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from hashlib import sha256
from itertools import accumulate, chain, count, islice, zip_longest
from math import comb, isfinite, isqrt
from typing import Literal, get_args

from fedmerit.evaluator.shapley_fit import Ends, fit, pairs_of
from fedmerit.formats.learning import Estimator
from fedmerit.formats.report import Method, Sampled

MAX_PLAYERS_WITHOUT_BUDGET = 20
_MAX_PLAYERS_TO_FIT = 256
"""The time that a fit takes grows with their cube."""
_FLOAT_UNIT = 2**1074
"""Every finite float times this is an integer."""

Utility = Callable[[int], int]
Prefetch = Callable[[Iterable[int]], None]


@dataclass(frozen=True)
class Truncation:
    """When an order is cut: `run` prefixes in a row within tolerance * |v(all)| of v(all)."""

    tolerance: Fraction
    run: int


LOSSLESS = Truncation(Fraction(0), 6)
"""Cuts only where nothing is left to share out, so the values still add up."""


@dataclass(frozen=True)
class Estimate:
    """Shapley values, with the method, the number of samples and the standard errors."""

    values: list[Fraction]
    by: Estimator | Literal["exact"] = "exact"
    samples: int = 0
    errors: list[Fraction] | None = None

    @property
    def method(self) -> Method:
        if self.by == "exact":
            return "exact"
        return Sampled(
            estimator=self.by,
            samples=self.samples,
            values=tuple(map(round, self.values)),
            standard_errors=None if self.errors is None else tuple(map(round, self.errors)),
        )


def shapley(
    utility: Callable[[frozenset[int]], float],
    n: int,
    budget: int | None = None,
    seed: int = 0,
    estimator: Estimator = "fit",
) -> list[float]:
    """The Shapley values of players 0 to n - 1.

    `utility` is called at most `budget` times, and never twice for one coalition. The values are
    exact with no budget or one of at least 2**n. Otherwise they are an estimate that `seed` fixes,
    which needs a budget of at least n + 1: a "fit" to coalitions and their complements, or "tmc",
    the mean gain over random orders. "ends" takes only each player's gains on joining first and
    last, given a budget of 3n + 4 or more. All add up to utility(everyone) - utility(nobody), and a
    player who changes nothing gets 0.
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
    if estimator not in get_args(Estimator):
        raise ValueError(f'the estimator is "fit", "tmc" or "ends", not {estimator!r}')
    if budget is None and n > MAX_PLAYERS_WITHOUT_BUDGET:
        raise ValueError(f"exact values for {n} players need 2**{n} calls; give a budget")
    calls = 2 ** int(n) if budget is None else int(budget)
    result = estimate(integer_utility, int(n), calls, str(seed).encode(), estimator)
    return [float(value / _FLOAT_UNIT) for value in result.values]


def estimate(
    utility: Utility,
    players: int,
    budget: int,
    seed: bytes,
    estimator: Estimator,
    truncation: Truncation = LOSSLESS,
    prefetch: Prefetch = lambda coalitions: None,
) -> Estimate:
    """Return exact values if `budget` calls allow and the ends are not asked for, else sampled.

    `prefetch` is told of coalitions before their utilities are asked for, many at a time.
    """
    known = _Memo(utility, prefetch)
    # The ends take 2n + 2 calls. One that gives up after them must leave enough for an order.
    affords_ends = budget >= 3 * players + 4
    wants_ends = estimator == "ends" and 2 * players + 2 < 2**players
    if wants_ends and affords_ends and (found := _by_ends(known, players)):
        return found
    if budget >= 2**players:
        prefetch(range(2**players))
        return Estimate(_exact(known.__getitem__, players))
    if budget <= players:
        raise ValueError(
            f"a budget of {budget} is too small for {players} players; one order of them takes "
            f"{players + 1} calls"
        )
    can_fit = estimator == "fit" and affords_ends and players <= _MAX_PLAYERS_TO_FIT
    if can_fit and (fitted := _by_fit(known, players, budget, seed)):
        return fitted
    # Only a lossless cut is rare enough to measure whole orders in advance.
    uncut = truncation.run if truncation.tolerance else players
    orders = _affordable_orders(known, players, budget, seed, uncut)
    return over_orders(known.__getitem__, players, orders, truncation)


def over_orders(
    utility: Utility, players: int, orders: Iterable[Sequence[int]], truncation: Truncation
) -> Estimate:
    """Return each player's mean gain on joining those before it. After a cut, the rest gain 0."""
    nobody, everyone = utility(0), utility(2**players - 1)
    margin = truncation.tolerance * abs(everyone)
    samples = []
    for order in orders:
        gains, before, run = [0] * players, nobody, 0
        for player, prefix in zip(order, _prefixes(order), strict=True):
            after = utility(prefix)
            gains[player], before = after - before, after
            run = run + 1 if abs(after - everyone) <= margin else 0
            if run == truncation.run:
                break
        samples.append(gains)
    by_player = list(zip(*samples, strict=True))
    values = [Fraction(sum(gains), len(samples)) for gains in by_player]
    errors = [_standard_error(gains) for gains in by_player] if len(samples) >= 4 else None
    return Estimate(values, "tmc", len(samples), errors)


def _standard_error(gains: Sequence[int]) -> Fraction:
    """Return the standard error of the mean gain. An order and its reverse are one sample."""
    sums = [one + other for one, other in zip(gains[::2], gains[1::2], strict=True)]
    spread = len(sums) * sum(one * one for one in sums) - sum(sums) ** 2
    return Fraction(isqrt(spread // (len(sums) - 1)), len(gains))


def members_of(coalition: int) -> list[int]:
    """Return the players whose bits are set."""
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


class _Memo(dict[int, int]):
    """The utilities asked for so far."""

    def __init__(self, utility: Utility, prefetch: Prefetch) -> None:
        self._utility, self.prefetch = utility, prefetch

    def __missing__(self, coalition: int) -> int:
        self[coalition] = self._utility(coalition)
        return self[coalition]


def _ends(known: _Memo, players: int) -> list[Ends]:
    everyone, singles = 2**players - 1, [1 << player for player in range(players)]
    known.prefetch(_with_complements([everyone, *singles], everyone))
    return [Ends(known[one] - known[0], known[everyone] - known[everyone ^ one]) for one in singles]


def _by_ends(known: _Memo, players: int) -> Estimate | None:
    """Return each player's mean gain on joining first and last, mended so that all add up.

    That is exact where players interact only in pairs, as short steps on a smooth loss nearly do.
    It is None if the ends do not show whose the whole gain is.
    """
    ends = _ends(known, players)
    means = [Fraction(first + last, 2) for first, last in ends]
    sizes = [abs(first) + abs(last) for first, last in ends]
    gap = known[2**players - 1] - known[0] - sum(means, Fraction(0))
    if gap and not any(sizes):
        return None
    values = [
        mean + gap * size / (sum(sizes) or 1) for mean, size in zip(means, sizes, strict=True)
    ]
    return Estimate(values, "ends", players + 1)


def _by_fit(known: _Memo, players: int, budget: int, seed: bytes) -> Estimate | None:
    """Return values fitted to coalitions and their complements, or None if a fit will not do.

    A player may gain nothing at either end and yet count in between, as in a vote. Only orders then
    tell it from one who changes nothing.
    """
    everyone, singles = 2**players - 1, [1 << player for player in range(players)]
    ends = _ends(known, players)
    silent = sum(one for one, gains in zip(singles, ends, strict=True) if not any(gains))
    if silent == everyone:
        return None
    trials = 1 + (budget - 3 * players - 4) // 16 if silent else 0
    for number, coalition in enumerate(islice(_pairs(players, seed + b"/silent"), trials)):
        others = everyone ^ coalition if number % 2 else coalition
        if known[others | silent] != known[others & ~silent]:
            return None
    pairs, asked = [], set(known)
    for coalition in chain([everyone], singles, _pairs(players, seed)):
        asked |= {coalition, everyone ^ coalition}
        if len(asked) > budget:
            break
        pairs.append(coalition)
    known.prefetch(_with_complements(pairs, everyone))
    differences = {one: known[one] - known[everyone ^ one] for one in pairs}
    values, errors = fit(ends, differences)
    return Estimate(values, "fit", len(differences), errors)


def _with_complements(coalitions: Iterable[int], everyone: int) -> Iterator[int]:
    return (side for one in coalitions for side in (one, everyone ^ one))


def _pairs(players: int, seed: bytes) -> Iterator[int]:
    """Yield one coalition of each pair with two or more on both sides, each size in turn."""
    sizes = range(players // 2, 1, -1)
    turns = zip_longest(*(_pairs_of_size(size, players, seed) for size in sizes))
    return filter(None, chain.from_iterable(turns))


def _pairs_of_size(size: int, players: int, seed: bytes) -> Iterator[int]:
    """Yield pieces of random orders, so that all players take part about equally often."""
    everyone, seen = 2**players - 1, set[int]()
    for number in count():
        order = shuffled(players, seed + b"/size%d" % size, number)
        for start in range(0, players - size + 1, size):
            coalition = sum(1 << player for player in order[start : start + size])
            if coalition not in seen and everyone ^ coalition not in seen:
                seen.add(coalition)
                yield coalition
        if len(seen) == pairs_of(size, players):
            return


def _affordable_orders(
    known: _Memo, players: int, budget: int, seed: bytes, uncut: int
) -> Iterator[list[int]]:
    """Yield random orders, each with its reverse, while the budget would cover them uncut.

    One such pair is already exact in a game where players interact only two at a time. The number
    of pairs is capped as well, since orders that are cut early may cost nothing.
    """
    for number in range(budget):
        order = shuffled(players, seed, number)
        prefixes = {*_prefixes(order), *_prefixes(order[::-1])}
        if len(known) + sum(prefix not in known for prefix in prefixes) > budget:
            if number == 0:
                known.prefetch(_prefixes(order[:uncut]))
                yield order
            return
        known.prefetch(chain(_prefixes(order[:uncut]), _prefixes(order[::-1][:uncut])))
        yield order
        yield order[::-1]


def shuffled(players: int, seed: bytes, number: int) -> list[int]:
    """Return an order by hash, as the streams of `random` and NumPy may change between versions."""
    return sorted(
        range(players), key=lambda player: sha256(seed + b"/%d/%d" % (number, player)).digest()
    )


def _prefixes(order: Sequence[int]) -> Iterator[int]:
    return accumulate(1 << player for player in order)
