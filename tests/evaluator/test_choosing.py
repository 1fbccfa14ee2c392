"""How `merit` searches for the new model, where running one is slow and where it is not."""

import pytest

from fedmerit.evaluator.rule import Coalition, Decision, Past, Totals, UtilityTable
from fedmerit.evaluator.v2.merit import Merit
from fedmerit.formats.report import SCORE_ONE
from fedmerit.learning.family import suggest
from tests.support.learning import make_plan

IMAGE = (1, 8, 8)
NOBODY = Coalition("plain", 0)


def chosen(kind, gains, totals=None):
    """The new model and how many were tried. `gains` are by step length and number of leaders."""
    table = UtilityTable(lambda one: gains.get((one.game, one.mask.bit_count()), 0) * SCORE_ONE)
    decision = Decision([50, 40, 30, 20, 10], "exact", NOBODY)
    past = Past(totals or {}, "nothing")
    model = Merit().choose(table, decision, [0, 1, 2, 3, 4], make_plan(kind, IMAGE), past)
    return model, len(table.used) - 1


def test_a_slow_model_gets_the_same_step_from_fewer_tries():
    gains = {("long", leaders): leaders for leaders in range(1, 6)}
    assert chosen("mlp", gains) == (Coalition("long", 0b11111), 15)
    assert chosen("cnn", gains) == (Coalition("long", 0b11111), 7)


def test_the_quick_search_follows_the_best_leaders_to_another_length():
    gains = {("short", 5): 1, ("short", 3): 2, ("long", 3): 3, ("long", 2): 4}
    assert chosen("cnn", gains)[0] == Coalition("long", 0b11)


def test_every_step_is_tried_before_the_model_is_kept():
    assert chosen("cnn", {("long", 2): 1}) == (Coalition("long", 0b11), 15)


def test_every_step_is_tried_before_one_that_has_harmed_is_taken_in():
    gains = {("average", 5): 1, ("long", 2): 2}
    assert chosen("cnn", gains, {4: Totals(plain=-SCORE_ONE)})[0] == Coalition("long", 0b11)


@pytest.mark.parametrize(("kind", "estimator"), [("cnn", "ends"), ("mlp", "fit")])
def test_only_a_slow_model_is_drafted_with_the_ends(kind, estimator):
    assert suggest(make_plan(kind, IMAGE).data, 1000, kind).scoring.estimator == estimator
