import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmerit.evaluator.metrics import LOSS_TOLERANCE
from fedmerit.evaluator.rule import Coalition, Past
from fedmerit.evaluator.verdicts import Verdict
from fedmerit.formats.report import SCORE_ONE, WEIGHT_ONE, LeftOut, Plateau, Report, Sampled
from fedmerit.learning.family import first_model
from fedmerit.learning.trainer import train
from fedmerit.rounds.derivation import derive, geometry_as_reported
from fedmerit.rounds.evaluation import evaluate_round
from fedmerit.rounds.v1.public import what_is_public
from fedmerit.rounds.verification import check_arithmetic, check_report
from tests.support.learning import cid, make_inputs, make_plan, make_rows

PLAN = make_plan()
VALIDATION = make_rows(200, 99)
BASE = first_model(PLAN, VALIDATION)
UPDATES = [train(PLAN, BASE, make_rows(100, member), 1, member) for member in range(3)]
INPUTS = make_inputs(BASE, UPDATES)
REPORT = evaluate_round(PLAN, VALIDATION, INPUTS)


def check(report, inputs=INPUTS, plan=PLAN, **options):
    return check_report(plan, VALIDATION, inputs, Report.from_bytes(report.to_bytes()), **options)


def forged(report, change, inputs=INPUTS, plan=PLAN):
    """A careful forgery: all else follows from the table that `change` gives."""
    table = {Coalition(line.game, line.coalition): line.utility for line in report.table}
    derived = derive(
        plan,
        inputs.seed,
        report.entries,
        geometry_as_reported(plan, report),
        lambda coalition: change(coalition, table.get(coalition, -SCORE_ONE)),
        Past(inputs.totals, what_is_public(plan, report.previous, report.lacking)),
    )
    keys = ("entries", "table", "method", "model_kept")
    return report.model_copy(update={key: getattr(derived, key) for key in keys})


def raise_first_trainer(tolerances):
    def change(coalition, utility):
        step = round(tolerances * LOSS_TOLERANCE * (SCORE_ONE - utility))
        return utility + step * (coalition == Coalition("plain", 0b1))

    return change


def with_last(kind):
    """The round as a judge has it who leaves the last update out, or with None, who has it."""
    return make_inputs(BASE, [*UPDATES[:2], LeftOut(kind=kind, reason="") if kind else UPDATES[2]])


@pytest.mark.parametrize(
    ("tolerances", "verdict"),
    [
        (0, Verdict.SOUND),
        (0.4, Verdict.SOUND),
        (0.6, Verdict.CLOSE),
        (-0.9, Verdict.CLOSE),
        (1.1, Verdict.OFF),
        (1.9, Verdict.OFF),
        (2.1, Verdict.WRONG),
        (-1000, Verdict.WRONG),
    ],
)
def test_the_verdict_on_a_forged_table_line_grows_with_its_distance(tolerances, verdict):
    assert check(forged(REPORT, raise_first_trainer(tolerances))).verdict == verdict


def test_one_row_too_many_is_wrong_under_the_papers_rule_even_for_the_first_model():
    plan = make_plan(rule="paper")
    report = evaluate_round(plan, VALIDATION, INPUTS)
    lie = forged(
        report,
        lambda coalition, utility: utility + SCORE_ONE // 200 * (coalition.mask == 0),
        plan=plan,
    )
    finding = check(lie, plan=plan)
    assert finding.verdict == Verdict.WRONG
    assert "accuracy of members []" in finding.reason


@pytest.mark.parametrize(
    "change",
    [
        {"score": REPORT.entries[1].score + 1},
        {"weight": REPORT.entries[1].weight + 1},
        {"parts": (REPORT.entries[1].score, 1, 0)},
        {"clip": WEIGHT_ONE - 1},
        {"scale": WEIGHT_ONE - 1},
        {"member": 12},
        {"update": cid(77)},
    ],
)
def test_a_forged_entry_is_wrong_and_named(change):
    first, second, third = REPORT.entries
    entries = (first, second.model_copy(update=change), third)
    finding = check(REPORT.model_copy(update={"entries": entries}), sample=0)
    assert finding.verdict == Verdict.WRONG
    assert f"the {next(iter(change))} of" in finding.reason


@pytest.mark.parametrize(
    "change",
    [
        {"round": 2},
        {"seed": "00"},
        {"base_model": cid(77)},
        {"entries": REPORT.entries[:2]},
        {"table": REPORT.table[1:]},
        {"table": REPORT.table + REPORT.table[:1]},
        {"method": Sampled(estimator="fit", samples=10**18, values=(), standard_errors=None)},
        {"model_kept": "no_gain"},
        {"fixed_accuracy": SCORE_ONE},
        {"fixed_loss": 0},
        {"previous": cid(77)},
        {"earlier": (cid(77),)},
        {"lacking": (cid(77),)},
        {"last": True},
        {"recent": REPORT.recent[:-1]},
        {"plateau": Plateau(fixed_loss=0, rounds=0)},
    ],
)
def test_any_other_forged_field_is_wrong(change):
    assert check(REPORT.model_copy(update=change)).verdict == Verdict.WRONG


@pytest.mark.parametrize("at", [0, 2], ids=["cutting a rival", "sparing a friend"])
def test_a_false_mark_of_idleness_is_wrong(at):
    inputs = make_inputs(BASE, [*UPDATES[:2], BASE])
    report = evaluate_round(PLAN, VALIDATION, inputs)
    entries = list(report.entries)
    assert [entry.idle for entry in entries] == [False, False, True]
    entries[at] = entries[at].model_copy(update={"idle": not entries[at].idle})
    finding = check(report.model_copy(update={"entries": tuple(entries)}), inputs, sample=0)
    assert (finding.verdict, "is idle" in finding.reason) == (Verdict.WRONG, True)


def test_a_sample_drawn_from_another_seed_is_wrong():
    plan, inputs = make_plan(evaluations=65), make_inputs(BASE, UPDATES * 3)
    shopped = evaluate_round(plan, VALIDATION, replace(inputs, seed=b"another"))
    finding = check(shopped.model_copy(update={"seed": inputs.seed.hex()}), inputs, plan)
    assert finding.verdict == Verdict.WRONG
    assert "table" in finding.reason


def test_a_watcher_samples_other_lines_each_time():
    lie = forged(REPORT, raise_first_trainer(10))
    verdicts = {check(lie, sample=4).verdict for _ in range(150)}
    assert verdicts == {Verdict.SOUND, Verdict.WRONG}


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=17, max_size=17), st.integers(0, 40))
def test_a_table_of_any_numbers_is_wrong_and_never_an_exception(numbers, shift):
    table = tuple(
        line.model_copy(update={"utility": number >> shift})
        for line, number in zip(REPORT.table, numbers, strict=True)
    )
    assert check(REPORT.model_copy(update={"table": table})).verdict == Verdict.WRONG


@pytest.mark.parametrize(
    ("theirs", "mine", "verdict"),
    [
        (None, "unavailable", Verdict.CONTESTED),
        (None, "too_large", Verdict.CONTESTED),
        ("unavailable", None, Verdict.CONTESTED),
        ("too_large", None, Verdict.CONTESTED),
        ("not_finite", None, Verdict.CONTESTED),
        ("malformed", "unavailable", Verdict.CONTESTED),
        ("unavailable", "malformed", Verdict.SOUND),
        ("unavailable", "too_large", Verdict.SOUND),
        ("dropped", "dropped", Verdict.SOUND),
        ("malformed", None, Verdict.WRONG),
        (None, "malformed", Verdict.WRONG),
        ("dropped", "unavailable", Verdict.WRONG),
        (None, "dropped", Verdict.WRONG),
    ],
)
def test_only_what_every_judge_can_see_about_an_update_is_a_fault(theirs, mine, verdict):
    report = evaluate_round(PLAN, VALIDATION, with_last(theirs))
    if theirs == "not_finite":  # the evaluator has it, and so sketches it
        report = report.model_copy(update={"recent": REPORT.recent})
    finding = check(report, with_last(mine))
    assert finding.verdict == verdict
    assert finding.contested == ((12,) if verdict == Verdict.CONTESTED else ())
    assert finding.unusable == ()


@pytest.mark.parametrize(("theirs", "mine"), [(None, "unavailable"), ("unavailable", None)])
def test_a_forgery_cannot_hide_behind_an_unavailable_update(theirs, mine):
    report = evaluate_round(PLAN, VALIDATION, with_last(theirs))
    lie = forged(report, raise_first_trainer(10))
    assert check(lie, with_last(mine)).verdict == Verdict.WRONG


def test_outputs_that_overflow_only_here_are_contested():
    plan = make_plan(rule="paper")
    huge = {name: tensor * 1e38 for name, tensor in UPDATES[2].items()}
    report = evaluate_round(plan, VALIDATION, INPUTS)
    finding = check(report, make_inputs(BASE, [*UPDATES[:2], huge]), plan)
    assert (finding.verdict, finding.unusable) == (Verdict.CONTESTED, (12,))


@pytest.mark.parametrize(("rule", "step"), [("merit", 10**5), ("paper", SCORE_ONE // 200)])
def test_an_ill_conditioned_update_gets_no_evaluator_slashed(rule, step):
    """Two equal hidden units with huge opposite weights: the result depends on rounding."""
    plan = make_plan("mlp", rule=rule)
    base = first_model(plan, VALIDATION)
    base["hidden1.weight"][1] = base["hidden1.weight"][0]
    crafted = base | {"output.weight": np.zeros((3, 64), np.float32)}
    crafted["output.weight"][0, :2] = 1e7, -1e7
    inputs = make_inputs(base, [crafted])
    report = evaluate_round(plan, VALIDATION, inputs)
    elsewhere = forged(
        report, lambda coalition, utility: utility - step * coalition.mask, inputs, plan
    )
    finding = check(elsewhere, inputs, plan)
    assert (finding.verdict, finding.unusable) == (Verdict.CONTESTED, (10,))


def test_a_forged_confusion_matrix_is_wrong_even_with_the_true_accuracy():
    cells = Counter({cell[:2]: cell[2] for cell in REPORT.confusion})
    label, prediction = next(cell for cell in cells if cell[0] != cell[1])
    cells += Counter({(label, prediction): -1, (label, 3 - label - prediction): 1})
    confusion = tuple((*cell, rows) for cell, rows in sorted(cells.items()))
    finding = check(REPORT.model_copy(update={"confusion": confusion}), sample=0)
    assert finding.verdict == Verdict.WRONG
    assert "the confusion of" in finding.reason


def test_a_judge_whose_ties_fall_otherwise_is_not_at_fault():
    tied = {name: np.zeros_like(tensor) for name, tensor in BASE.items()}
    tipped = tied | {"output.bias": np.float32([0, 1e-6, 0])}
    theirs, mine = (evaluate_round(PLAN, VALIDATION, make_inputs(m, [])) for m in (tipped, tied))
    assert theirs.confusion != mine.confusion
    assert check(theirs, make_inputs(tied, [])).verdict == Verdict.SOUND


@pytest.mark.parametrize("key", ["score", "weight"])
def test_arithmetic_alone_names_the_member_with_a_forged_entry(key):
    *others, last = REPORT.entries
    entries = (*others, last.model_copy(update={key: getattr(last, key) + 1}))
    assert check_arithmetic(PLAN, REPORT, None, {}) is None
    lie = REPORT.model_copy(update={"entries": entries})
    assert f"the {key} of member 12" in check_arithmetic(PLAN, lie, None, {})


def test_arithmetic_needs_no_torch():
    code = "import sys, fedmerit.rounds.verification; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_round_that_is_valued_by_its_ends_is_checked_like_any_other():
    shape = (1, 8, 8)
    plan, validation = make_plan("cnn", shape, estimator="ends"), make_rows(100, 99, shape)
    base = first_model(plan, validation)
    updates = [train(plan, base, make_rows(40, at, shape), 1, at) for at in range(5)]
    inputs = make_inputs(base, updates)
    report = evaluate_round(plan, validation, inputs)
    assert report.method.estimator == "ends"
    assert len(report.table) <= 22
    assert report.model_kept is None

    def verdict(one):
        return check_report(plan, validation, inputs, Report.from_bytes(one.to_bytes())).verdict

    assert verdict(report) == Verdict.SOUND
    assert verdict(forged(report, raise_first_trainer(100), inputs, plan)) == Verdict.WRONG
