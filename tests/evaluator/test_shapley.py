from fractions import Fraction
from itertools import permutations
from math import dist, hypot, sqrt
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmerit import shapley
from fedmerit.evaluator.shapley import Truncation, estimate, members_of, over_orders


def game_of(table):
    return lambda players: table[sum(1 << player for player in players)]


def tables(n):
    return st.lists(st.integers(-1000, 1000), min_size=2**n, max_size=2**n)


def diminishing(players):
    return sqrt(sum(player + 1 for player in players))


def in_integers(game):
    return lambda coalition: round(game(members_of(coalition)) * 10**9)


BUDGETS = st.none() | st.integers(7, 70)


@given(tables(5), BUDGETS, st.integers())
def test_values_add_up_to_the_change_in_utility(table, budget, seed):
    assert sum(shapley(game_of(table), 5, budget, seed)) == pytest.approx(table[-1] - table[0])


@given(tables(5), BUDGETS)
def test_a_player_who_changes_nothing_gets_nothing(table, budget):
    assert shapley(lambda players: game_of(table)(players - {5}), 6, budget)[5] == 0


@given(tables(4))
def test_interchangeable_players_get_the_same(table):
    def swapped(players):
        return {{0: 1, 1: 0}.get(player, player) for player in players}

    values = shapley(lambda players: game_of(table)(players) + game_of(table)(swapped(players)), 4)
    assert values[0] == values[1]


@given(tables(4), tables(4))
def test_the_values_of_a_sum_of_games_are_the_sum_of_their_values(first, second):
    both = [a + b for a, b in zip(first, second, strict=True)]
    apart = zip(shapley(game_of(first), 4), shapley(game_of(second), 4), strict=True)
    assert shapley(game_of(both), 4) == pytest.approx([a + b for a, b in apart])


@given(st.integers(1, 12), st.integers(1, 300), st.booleans())
def test_the_budget_holds_and_no_coalition_is_asked_twice(n, spare, flat):
    calls = []
    shapley(lambda players: calls.append(players) or (0 if flat else sum(players)), n, n + spare)
    assert len(set(calls)) == len(calls) <= n + spare


def test_the_three_player_game_of_the_ctfl_paper():
    assert shapley(game_of([50, 80, 80, 80, 65, 90, 90, 90]), 3) == [85 / 6, 85 / 6, 70 / 6]


def test_truncation_drops_what_comes_after_the_cut():
    table = [50, 70, 60, 80, 50, 74, 62, 80]
    cut = over_orders(table.__getitem__, 3, permutations(range(3)), Truncation(Fraction(1, 10), 1))
    assert (cut.values, cut.samples) == ([20, 7, 1], 6)
    assert shapley(game_of(table), 3) == [20, 9, 1]


def test_truncation_saves_calls_once_nothing_is_left_to_gain():
    calls = []
    shapley(lambda players: calls.append(players) or min(len(players), 2), 40, budget=41)
    assert len(calls) == 2 + 7


def test_an_order_and_its_reverse_are_exact_when_players_interact_in_pairs():
    assert shapley(lambda players: sum(players) ** 2, 70, budget=140) == [
        player * sum(range(70)) for player in range(70)
    ]


def test_sampled_values_centre_on_the_exact_ones():
    def voting(players):
        return float(sum(player + 1 for player in players) > 30)

    runs = [shapley(voting, 10, budget=200, seed=seed) for seed in range(60)]
    assert runs[0] != runs[1]
    means = [fmean(values) for values in zip(*runs, strict=True)]
    assert means == pytest.approx(shapley(voting, 10), abs=0.025)


def test_the_sample_of_a_seed_never_changes():
    """Old reports must stay checkable. This is the order of `sha256sum` over "seed/0/PLAYER"."""
    asked = []
    estimate(lambda coalition: asked.append(coalition) or coalition, 4, 5, b"seed", "tmc")
    assert asked == [0, 15, 2, 10, 14]


def test_the_fit_of_a_seed_never_changes():
    """To the last bit, since judges compare their results exactly."""
    result = estimate(lambda coalition: coalition**3 % 1009 * 10**15, 7, 50, b"seed", "fit")
    assert (result.method.values[0], result.method.standard_errors[0]) == (
        75791974833511601,
        88429310135516024,
    )


def test_the_fit_is_far_closer_than_orders_where_returns_diminish():
    exact = shapley(diminishing, 10)
    fitted, ordered = (
        fmean(dist(shapley(diminishing, 10, 100, seed, estimator), exact) for seed in range(5))
        for estimator in ("fit", "tmc")
    )
    assert 0 < fitted < ordered / 10


@pytest.mark.parametrize("estimator", ["fit", "tmc"])
def test_standard_errors_are_about_as_large_as_the_errors(estimator):
    game = in_integers(lambda players: diminishing(players) + (sum(players) % 3) / 10)
    exact = estimate(game, 10, 1024, b"", estimator).values
    runs = [estimate(game, 10, 200, b"%d" % seed, estimator) for seed in range(10)]
    stated = fmean(hypot(*run.errors) for run in runs)
    assert 0.7 < stated / fmean(dist(run.values, exact) for run in runs) < 1.6
    assert all(run.by == estimator and sum(run.values) == sum(exact) for run in runs)


@pytest.mark.parametrize("budget", [65, 195, 196, 256])
def test_idle_players_among_many_get_nothing_and_do_not_stop_the_fit(budget):
    game = in_integers(lambda players: diminishing({*players} - {3, 40}))
    result = estimate(game, 64, budget, b"", "fit")
    assert [player for player, value in enumerate(result.values) if not value] == [3, 40]
    assert result.by == ("fit" if budget >= 3 * 64 + 4 else "tmc")


def test_a_tiny_player_gets_none_of_the_others_errors():
    def game(players):
        return diminishing(players - {9}) + (sum(players - {9}) % 3) / 10 + 1e-6 * (9 in players)

    assert shapley(game, 10, 100)[9] == pytest.approx(1e-6, rel=0.5)


def test_players_who_count_only_in_the_middle_are_not_taken_for_idle():
    def game(players):
        return (0 in players) + (len(players - {0}) > 4) * 1.0

    runs = [shapley(game, 10, 200, seed) for seed in range(20)]
    assert fmean(run[0] for run in runs) == 1
    assert fmean(run[5] for run in runs) == pytest.approx(1 / 9, abs=0.07)


@given(st.integers(5, 9), st.integers(0, 60), st.integers(0, 2**9))
def test_the_budget_holds_when_the_fit_gives_up(n, spare, idle):
    calls = []

    def vote(players):
        calls.append(players)
        return (0 in players) + (len(players - {0, *members_of(idle)}) > 2)

    values = shapley(vote, n, 3 * n + 4 + spare)
    assert len(calls) <= 3 * n + 4 + spare
    assert not any(values[player] for player in members_of(idle) if 0 < player < n)


@given(tables(5), st.integers(7, 70))
def test_the_ends_add_up_keep_the_budget_and_give_an_idle_player_nothing(table, budget):
    calls = []

    def game(players):
        calls.append(players)
        return game_of(table)(players - {5})

    values = shapley(game, 6, budget, estimator="ends")
    assert (sum(values), values[5]) == (pytest.approx(table[-1] - table[0]), 0)
    assert len(set(calls)) == len(calls) <= budget


def test_the_ends_are_exact_when_players_interact_in_pairs_and_take_few_calls():
    calls = []
    values = shapley(lambda players: calls.append(players) or sum(players) ** 2, 6, None, 0, "ends")
    assert (values, len(calls)) == ([player * 15 for player in range(6)], 14)


def test_the_ends_give_way_where_only_the_middle_counts():
    values = shapley(lambda players: len(players - {5}) >= 3, 6, estimator="ends")
    assert values == pytest.approx([0.2] * 5 + [0])


def test_no_players_have_no_values():
    assert shapley(len, 0) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((len, 10, 10), "takes 11 calls"),
        ((len, 3, 5, 0, "kernel"), '"fit", "tmc" or "ends"'),
        ((len, 21), "give a budget"),
        ((len, -1), "cannot be -1"),
        ((lambda players: float("nan"), 2), "is nan"),
    ],
)
def test_what_cannot_be_computed_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        shapley(*arguments)
