from fractions import Fraction
from itertools import permutations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmerit import shapley
from fedmerit.evaluator.shapley import Truncation, estimate, over_orders


def game_of(table):
    return lambda players: table[sum(1 << player for player in players)]


def tables(n):
    return st.lists(st.integers(-1000, 1000), min_size=2**n, max_size=2**n)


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
    assert (cut.values, cut.method) == ([20, 7, 1], 6)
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
    estimate(lambda coalition: asked.append(coalition) or coalition, 4, 5, b"seed")
    assert asked == [0, 15, 2, 10, 14]


def test_no_players_have_no_values():
    assert shapley(len, 0) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((len, 10, 10), "takes 11 calls"),
        ((len, 21), "give a budget"),
        ((len, -1), "cannot be -1"),
        ((lambda players: float("nan"), 2), "is nan"),
    ],
)
def test_what_cannot_be_computed_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        shapley(*arguments)
