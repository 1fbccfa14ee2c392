"""`merit`'s training rounds, which choose the model and mark idle updates. They pay nothing.

A trainer's Shapley value is that of the *plain* game, which adds each step to the round's starting
model with a weight that does not depend on the coalition. So an empty update is worth exactly 0.
"""

from collections.abc import Sequence
from enum import IntEnum
from fractions import Fraction
from functools import partial
from itertools import accumulate
from math import isqrt
from statistics import median_low

from fedmerit.aggregator.norms import SquaredNorms
from fedmerit.evaluator.rule import Coalition, Decision, Past, ScoringRule, Totals, UtilityTable
from fedmerit.evaluator.shapley import estimate
from fedmerit.evaluator.v2.work import find_idle
from fedmerit.formats.learning import Scoring
from fedmerit.formats.report import SCORE_ONE, WEIGHT_ONE, Game
from fedmerit.formats.spec import Plan, Spec
from fedmerit.learning.family import family_of

PARAMETER_LIMIT = Fraction(5, 4)
STATISTICS_LIMIT = Fraction(4)
"""Looser, since statistics follow a member's data and say little about the size of its step."""
SLACK_ROWS = 2
"""The default slack is this over the validation rows: what fitting a few weights gains by luck."""
_SLACKS_IN_ALL = 8
"""The same rows measure every round, so a trainer's bad luck does not average out, but adds up."""
_FEWEST_ROWS, _USUAL_ROWS = 40, 1000
_NOBODY = Coalition("plain", 0)


class _Trust(IntEnum):
    HARMS = 0
    """It is tried only if the others alone do not lower the loss."""
    HAS_HARMED = 1
    """It is taken in only where that gives the very least loss."""
    FULL = 2


class Merit(ScoringRule):
    """Ranks the trainers by Shapley value, and takes a step along the average of the leaders."""

    find_idle = staticmethod(find_idle)

    def clips(self, norms: Sequence[SquaredNorms]) -> list[int]:
        """Return for each update the largest factor up to WEIGHT_ONE that bounds both its norms."""
        by_parameters = _factors([norm.parameters for norm in norms], PARAMETER_LIMIT)
        by_statistics = _factors([norm.statistics for norm in norms], STATISTICS_LIMIT)
        return [min(pair) for pair in zip(by_parameters, by_statistics, strict=True)]

    scales = clips

    def decide(self, table: UtilityTable, trainers: int, scoring: Scoring, seed: bytes) -> Decision:
        plain = estimate(
            lambda mask: table(Coalition("plain", mask)),
            trainers,
            scoring.evaluations,
            seed,
            scoring.estimator,
            prefetch=partial(table.prefetch, "plain"),
        )
        return Decision([round(value) for value in plain.values], plain.method, _NOBODY)

    def choose(
        self, table: UtilityTable, decision: Decision, members: list[int], plan: Plan, past: Past
    ) -> Coalition:
        """Return the average of the most leading trainers whose loss is about the least.

        The least alone would stall training, since on a small validation set it is mostly luck.
        """
        values, slack, family = decision.values, _slack(plan), family_of(plan)
        if family.carries_proposals:
            return _gain_or_still(table, values, slack)
        earlier = [past.totals.get(member, Totals()) for member in members]
        trust = _trust(values, earlier, slack)
        best_first = sorted(range(len(values)), key=lambda one: (-trust[one], -values[one]))
        leaders = list(accumulate(1 << trainer for trainer in best_first))
        games: list[Game] = ["average", "short"]
        if family.extrapolates:
            games.append("long")
        trusted = leaders[: len(leaders) - trust.count(_Trust.HARMS)]
        # Only the full search can show that a doubtful trainer is needed, or that nothing helps.
        is_quick = family.is_slow_to_run and _Trust.HAS_HARMED not in trust
        steps = _good_steps(table, games, trusted) if is_quick else []
        for masks in (trusted, leaders):
            if max([_NOBODY, *steps], key=table) == _NOBODY:
                steps = _best_steps(table, games, masks)
        best = max(map(table, [_NOBODY, *steps]))
        for last, step in reversed(list(zip(best_first, steps, strict=False))):
            good_enough = best - (slack if trust[last] == _Trust.FULL else 0)
            whole = Coalition("average", step.mask)
            if step.game == "short" and table(whole) >= good_enough:
                return whole
            if table(step) >= good_enough:
                return step
        return _NOBODY

    def pay(
        self,
        table: UtilityTable,
        decision: Decision,
        members: list[int],
        plan: Plan,
        past: Past,
        seed: bytes,
    ) -> list[Totals]:
        return [Totals(plain=value) for value in decision.values]

    def most_coalitions(self, scoring: Scoring, trainers: int) -> int:
        return super().most_coalitions(scoring, trainers) + 6 * trainers


def _best_steps(
    table: UtilityTable, games: Sequence[Game], masks: Sequence[int]
) -> list[Coalition]:
    """Return each set of leaders' step, at its best length."""
    for game in games:
        table.prefetch(game, masks)
    return [max((Coalition(game, mask) for game in games), key=table) for mask in masks]


def _good_steps(
    table: UtilityTable, games: Sequence[Game], masks: Sequence[int]
) -> list[Coalition]:
    """Return the same, among only the lengths that suit the largest set or the best so far."""
    lengths: list[Game] = []
    steps, leading = [], masks[-1:]
    while leading and (game := _best_steps(table, games, leading)[0].game) not in lengths:
        lengths.append(game)
        steps = _best_steps(table, lengths, masks)
        leading = [max(steps, key=table).mask]
    return steps


def _gain_or_still(table: UtilityTable, values: Sequence[int], slack: int) -> Coalition:
    """Return the step of the most leaders whose loss is about the least, if it is a gain.

    A model that goes on to new proposals cannot stall, so it need never get worse. The trainers are
    also ranked by their steps alone, since one forger gets a high value by undoing another's harm.
    """
    trainers = range(len(values))
    games: tuple[Game, ...] = ("average", "short", "long")
    table.prefetch("short", (1 << one for one in trainers))
    alone = [table(Coalition("short", 1 << one)) for one in trainers]
    masks: set[int] = set()
    for ranking in (values, alone):
        best_first = sorted(trainers, key=ranking.__getitem__, reverse=True)
        masks.update(accumulate(1 << one for one in best_first))
    for game in games:
        table.prefetch(game, sorted(masks))
    steps = [Coalition(game, mask) for mask in sorted(masks) for game in games]
    good_enough = max(map(table, [_NOBODY, *steps])) - slack
    good = (step for step in steps if table(step) >= good_enough)
    step = max(good, key=lambda one: (one.mask.bit_count(), table(one)), default=_NOBODY)
    return step if not masks or table(step) > table(_NOBODY) else Coalition("still", max(masks))


def _trust(values: Sequence[int], earlier: Sequence[Totals], slack: int) -> list[_Trust]:
    """Return how far each trainer is trusted. With the slack for all, poison would add up.

    Earlier harm counts, but earlier help does not, or it would be a credit to spend.
    """
    margin = Fraction(sum(map(abs, values)), 2 * len(values) or 1)

    def trust(now: int, before: Totals) -> _Trust:
        # Near the optimum honest steps cancel, so some are under the margin by luck, and leaving
        # those out fits the model to the validation rows. So one whose opening was worth anything
        # may harm by `slack` in a whole step.
        allowed = Fraction(slack if before.paid > 0 else 0)
        if now < -max(margin, allowed / len(values)):
            return _Trust.HARMS
        has_harmed = now + min(before.plain, 0) < -max(margin, _SLACKS_IN_ALL * allowed)
        return _Trust.HAS_HARMED if has_harmed else _Trust.FULL

    return list(map(trust, values, earlier))


def _slack(plan: Plan) -> int:
    """Return the difference in loss that counts as none."""
    if plan.scoring.slack:
        return round(plan.scoring.slack * SCORE_ONE)
    rows = plan.validation_rows if isinstance(plan, Spec) else None
    return SLACK_ROWS * SCORE_ONE // max(rows or _USUAL_ROWS, _FEWEST_ROWS)


def _factors(squares: list[int], limit: Fraction) -> list[int]:
    # The lower median, so that one of two trainers cannot lift its own bound. Empty updates are
    # not counted, or idle members would clip the rest to nothing.
    bound = median_low([square for square in squares if square] or [0]) * (limit * WEIGHT_ONE) ** 2
    return [min(isqrt(bound // square), WEIGHT_ONE) if square else WEIGHT_ONE for square in squares]
