"""A verifier's duties: evaluate, aggregate, review, watch and vote."""

import logging
from typing import Any

from fedmerit.chain.reverts import RevertedError
from fedmerit.chain.sender import Call
from fedmerit.chain.types import Ballot, Claim, Status, words
from fedmerit.errors import FedmeritError, UnreachableError
from fedmerit.examination.base import Examination
from fedmerit.examination.case import Case, Ruling
from fedmerit.examination.registry import examine
from fedmerit.node.membership import Membership
from fedmerit.protocol.inputs import Finding, Verdict

log = logging.getLogger(__name__)


class Judge:
    """Each duty returns the transaction that it calls for, if any."""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._task = membership.task
        self._examination: Examination[Any] | None = None

    def evaluate(self, status: Status) -> Call:
        at = status.round
        log.info("Round %d: evaluating %d submissions.", at.number, len(status.seats))
        examination = self._examine(status)
        try:
            report = examination.evaluate()
        except UnreachableError:
            raise
        except FedmeritError as error:
            return self._send_back(status, Finding(Verdict.CONTESTED, str(error)))
        for entry in report.entries:
            if entry.left_out:
                reason = entry.left_out.reason
                log.warning("Round %d: left out member %d: %s", at.number, entry.member, reason)
        ruling = examination.ruling_of(report, self._membership.store.publish(report))
        return self._task.evaluate(at, ruling.report, ruling.scores, ruling.weights, ruling.last)

    def aggregate(self, status: Status) -> Call:
        log.info("Round %d: checking the evaluation, then aggregating.", status.round.number)
        examination, ruling = self._examine(status), Ruling.current(status)
        finding = examination.check(ruling)
        if finding.verdict == Verdict.SOUND and (model := examination.new_model(ruling)):
            return self._task.aggregate(status.round, self._membership.store.publish(model))
        challenge = None
        if finding.verdict == Verdict.WRONG:
            challenge = self._challenge(status, Claim.EVALUATION, finding)
        return challenge or self._send_back(status, finding)

    def review(self, status: Status) -> Call | None:
        finding = self._check_model(status)
        if finding.verdict == Verdict.SOUND:
            return self._task.confirm(status.round)
        claim = Claim.MODEL if finding.verdict == Verdict.WRONG else Claim.AVAILABILITY
        return self._challenge(status, claim, finding)

    def look_ahead(self, status: Status, sample: int | None) -> None:
        """A watcher checks beside the aggregator, but waits to see whether that one signs."""
        self._examine(status).check(Ruling.current(status), sample)

    def watch(self, status: Status, sample: int | None) -> Call | None:
        evaluation = self._examine(status).check(Ruling.current(status), sample)
        if evaluation.verdict == Verdict.WRONG:
            return self._challenge(status, Claim.EVALUATION, evaluation)
        model = self._check_model(status)
        if model.verdict == Verdict.WRONG:
            return self._challenge(status, Claim.MODEL, model)
        if evaluation.verdict == Verdict.CONTESTED:
            return self._challenge(status, Claim.AVAILABILITY, evaluation)
        return None

    def vote(self, status: Status) -> Call:
        claim = status.dispute.claim
        if claim == Claim.MODEL:
            finding = self._check_model(status)
        else:
            finding = self._examine(status).check(Ruling.current(status))
        if claim == Claim.AVAILABILITY:
            ballot = _ballot_on_availability(status, finding)
        else:
            ballot = _BALLOT_ON_A_FAULT[finding.verdict]
        log.warning(
            "Round %d: voting to %s: %s", status.round.number, words(ballot), finding.reason
        )
        return self._task.vote(status.round, ballot)

    def _check_model(self, status: Status) -> Finding:
        ruling, published = Ruling.current(status), status.round.candidate
        finding, model = self._examine(status).check_model(ruling, published)
        if model:
            # Whoever has recomputed the model serves it too, so the aggregator cannot withhold it.
            self._membership.store.publish(model)
        return finding

    def _challenge(self, status: Status, claim: Claim, finding: Finding) -> Call | None:
        """None if this member cannot raise it, as when it has been dismissed before."""
        number, contested = status.round.number, status.mask_of(finding.contested)
        log.warning("Round %d: not accepting the %s: %s", number, words(claim), finding.reason)
        call = self._task.challenge(status.round, claim, contested, finding.reason)
        try:
            self._membership.sender.estimate(call)
        except RevertedError as error:
            if error.name not in ("AlreadyChallenged", "NotVerifier"):
                raise
            return None
        return call

    def _send_back(self, status: Status, finding: Finding) -> Call:
        log.warning(
            "Round %d: sending it back to new judges: %s", status.round.number, finding.reason
        )
        return self._task.send_back(status.round, status.mask_of(finding.contested))

    def _examine(self, status: Status) -> Examination[Any]:
        case = Case.current(self._task, status)
        if self._examination is None or self._examination.case != case:
            self._examination = examine(self._membership.desk, case)
        return self._examination


_BALLOT_ON_A_FAULT = {
    Verdict.SOUND: Ballot.DISMISS,
    Verdict.CLOSE: Ballot.DISMISS,
    Verdict.CONTESTED: Ballot.ABSTAIN,
    Verdict.OFF: Ballot.UPHOLD,
    Verdict.WRONG: Ballot.UPHOLD,
}


def _ballot_on_availability(status: Status, finding: Finding) -> Ballot:
    """A wrong result is dismissed here too: a free redo would let its signers off."""
    if finding.verdict != Verdict.CONTESTED:
        return Ballot.DISMISS
    # Upholding marks the challenger's seats, so it must not name any that are fine here.
    names_others = status.dispute.contested & ~status.mask_of(finding.contested)
    return Ballot.ABSTAIN if names_others else Ballot.UPHOLD
