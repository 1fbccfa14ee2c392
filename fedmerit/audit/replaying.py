"""Runs finished rounds again, as a judge would."""

import logging
from collections.abc import Sequence

from fedmerit.audit.database import Database, Note
from fedmerit.audit.history import PastRound
from fedmerit.chain.types import Kind
from fedmerit.examination.desk import Desk
from fedmerit.examination.registry import examine
from fedmerit.protocol.inputs import Finding, Verdict

log = logging.getLogger(__name__)

# The predicates that a round's evaluation, and its model, are evidence for.
PREDICATES = {
    Kind.TRAINING: ("tables", "fusion"),
    Kind.POST_PROCESSING: ("post_processing_right", "post_processing_right"),
    Kind.CLOSING: ("traces", None),
}


def replay_rounds(database: Database, desk: Desk, rounds: Sequence[PastRound]) -> None:
    for count, at in enumerate(rounds, start=1):
        case, ruling, model = at.case, at.ruling, at.model
        if case is None or ruling is None or model is None:
            continue
        log.info("Replaying round %d (%d of %d).", at.number, count, len(rounds))
        examination = examine(desk, case)
        of_evaluation, of_model = PREDICATES[at.kind]
        note = Note("", at.number, at.evaluator, ruling.report, at.transactions["evaluate"])
        _record(database, of_evaluation, examination.check(ruling), note)
        if of_model:
            note = Note("", at.number, at.aggregator, model, at.transactions["aggregate"])
            _record(database, of_model, examination.check_model(ruling, model)[0], note)


def _record(database: Database, predicate: str, finding: Finding, note: Note) -> None:
    """What a voter would uphold a challenge against is a failure."""
    if finding.verdict >= Verdict.OFF:
        database.mismatches[predicate].append(note._replace(detail=finding.reason))
    elif finding.verdict == Verdict.CONTESTED:
        database.gaps[predicate].append(note._replace(detail=finding.reason))
