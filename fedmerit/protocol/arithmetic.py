"""Whether a report follows from its own table and seed. This needs no model, and no torch."""

from collections.abc import Sequence

from fedmerit.aggregator.registry import FUSIONS
from fedmerit.documents.learning import Stop
from fedmerit.documents.report import Entry, Report, fixed_accuracy_of
from fedmerit.documents.spec import Plan
from fedmerit.evaluator.rule import Mix
from fedmerit.protocol.comparison import MismatchError, expect
from fedmerit.protocol.derivation import Derived, Geometry, derive
from fedmerit.protocol.stopping import is_last, lacks_previous, plateau_after


def check_arithmetic(plan: Plan, report: Report, previous: Report | None) -> str | None:
    """What is wrong with the report's exact part, if anything is.

    What takes the updates to check is believed: the clips, and which updates Krum prefers. So is
    the plateau, if the report names a previous one and none is given. The caller checks that
    `report.previous` is the right CID.
    """
    try:
        expect_arithmetic(plan, report, previous, geometry_as_reported(plan, report))
    except MismatchError as mismatch:
        return str(mismatch)
    return None


def geometry_as_reported(plan: Plan, report: Report) -> Geometry:
    scored = [entry for entry in report.entries if entry.left_out is None]
    ranking = list(range(len(scored)))
    if FUSIONS[plan.fusion.rule].rank:
        ranking.sort(key=lambda trainer: -scored[trainer].weight)
    return Geometry([entry.clip for entry in scored], ranking)


def expect_arithmetic(
    plan: Plan, report: Report, previous: Report | None, geometry: Geometry
) -> Derived:
    """Raises `MismatchError` at the first thing that does not follow."""
    reported = {Mix(line.game, line.coalition): line.utility for line in report.table}

    def look_up(mix: Mix) -> int:
        if mix not in reported:
            raise MismatchError(f"the table lacks coalition {mix.coalition} ({mix.game})")
        # No measurement comes near this bound, and within it every score fits an entry.
        if abs(reported[mix]) >= 2**61:
            raise MismatchError(f"the table holds the impossible utility {reported[mix]}")
        return reported[mix]

    derived = derive(plan, bytes.fromhex(report.seed), report.entries, geometry, look_up)
    if report.table != derived.table:
        raise MismatchError("the table is not the list of coalitions that the seed calls for")
    expect("the method", report.method, derived.method)
    _expect_entries(report.entries, derived.entries)
    expect("the reason for keeping the model", report.model_kept, derived.model_kept)
    accuracy = fixed_accuracy_of(report.confusion)
    expect("the accuracy, by the confusion matrix,", report.fixed_accuracy, accuracy)
    _expect_stop(plan.stop, report, previous)
    return derived


def _expect_entries(entries: Sequence[Entry], derived: Sequence[Entry]) -> None:
    for entry, expected in zip(entries, derived, strict=True):
        for key in Entry.model_fields:
            what = f"the {key} of member {entry.member}"
            expect(what, getattr(entry, key), getattr(expected, key))


def _expect_stop(stop: Stop, report: Report, previous: Report | None) -> None:
    if not lacks_previous(stop, report.previous, previous):
        expect("the plateau", report.plateau, plateau_after(stop, report, previous))
    last = is_last(stop, report.fixed_accuracy, report.plateau)
    expect("whether this is the last round", report.last, last)
