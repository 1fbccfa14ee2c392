"""Fetches what a round is judged on, and computes or recomputes its results."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import ceil

from fedmerit.aggregator import fuse
from fedmerit.chain.types import Score, Status
from fedmerit.documents.report import Entry, LeftOut, Report
from fedmerit.documents.rows import Rows
from fedmerit.documents.tensors import Tensors, tensors_to_bytes
from fedmerit.errors import MalformedError, TooLargeError, UnavailableError
from fedmerit.node.membership import Membership
from fedmerit.protocol.checking import check_report
from fedmerit.protocol.evaluation import evaluate_round
from fedmerit.protocol.inputs import Finding, RoundInputs, Submission, Verdict
from fedmerit.store import Store

_FETCHES_AT_ONCE = 8
_DROPPED = LeftOut(kind="dropped", reason="two pairs of judges disagreed about it")


def score_of(entry: Entry) -> Score:
    first, second, third = entry.parts
    return Score(paid=entry.score, first=first, second=second, third=third)


class Examination:
    """One attempt at one round. What it has fetched or found once, it keeps."""

    def __init__(self, membership: Membership, status: Status) -> None:
        self._membership = membership
        self._status = status
        self._findings: dict[tuple[object, ...], Finding] = {}

    def is_of(self, status: Status) -> bool:
        return _identity(status) == _identity(self._status)

    def evaluate(self) -> Report:
        """Raises `UnavailableError` or `MalformedError` without a model or a validation set."""
        membership = self._membership
        return evaluate_round(membership.spec, self._validation, self._inputs, membership.device)

    def check(self, status: Status, sample: int | None = None) -> Finding:
        """Is the evaluation that is on chain right?"""
        key = (status.round.report, status.seats, sample)
        if key not in self._findings:
            self._findings[key] = self._check(status, sample)
        return self._findings[key]

    def new_model(self, status: Status) -> bytes | None:
        """What the weights on chain give, or None if an input is not to be had here."""
        try:
            inputs = self._inputs
        except (UnavailableError, MalformedError):
            return None
        weighted = []
        for seat, submission in zip(status.seats, inputs.submissions, strict=True):
            if seat.weight:
                if isinstance(submission.content, LeftOut):
                    return None
                weighted.append((seat.weight, submission.content))
        return tensors_to_bytes(fuse(inputs.base, weighted))

    def _check(self, status: Status, sample: int | None) -> Finding:
        try:
            report = self._store().report(status.round.report)
        except UnavailableError as error:
            return Finding(Verdict.CONTESTED, f"the report cannot be fetched: {error}")
        except MalformedError as error:
            return Finding(Verdict.WRONG, f"the report is {error}")
        on_chain = [(seat.member, seat.score, seat.weight) for seat in status.seats]
        if on_chain != [(entry.member, score_of(entry), entry.weight) for entry in report.entries]:
            return Finding(Verdict.WRONG, "the scores or weights on chain are not the report's")
        try:
            validation, inputs = self._validation, self._inputs
        except (UnavailableError, MalformedError) as error:
            return Finding(Verdict.CONTESTED, f"the round cannot be checked here: {error}")
        membership = self._membership
        return check_report(membership.spec, validation, inputs, report, sample, membership.device)

    @cached_property
    def _validation(self) -> Rows:
        return self._membership.validation(self._store())

    @cached_property
    def _inputs(self) -> RoundInputs:
        at, seats = self._status.round, self._status.seats
        base = self._store().model(at.model, self._membership.layout)
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            contents = list(pool.map(self._update, range(len(seats))))
        submissions = tuple(
            Submission(seat.member, seat.submission, content)
            for seat, content in zip(seats, contents, strict=True)
        )
        return RoundInputs(at.number, at.seed, at.model, base, submissions)

    def _update(self, seat: int) -> Tensors | LeftOut:
        if self._status.round.dropped >> seat & 1:
            return _DROPPED
        seats = self._status.seats
        store = self._store(waves=ceil(len(seats) / _FETCHES_AT_ONCE))
        try:
            return store.update(seats[seat].submission, self._membership.layout)
        except UnavailableError as error:
            return LeftOut(kind="unavailable", reason=str(error))
        except TooLargeError as error:
            return LeftOut(kind="too_large", reason=str(error))
        except MalformedError as error:
            return LeftOut(kind="malformed", reason=str(error))

    def _store(self, waves: int = 1) -> Store:
        """The report, the model and the updates may all time out, and half the phase is left."""
        return self._membership.store.within(self._membership.task.terms.judge_time / 6 / waves)


def _identity(status: Status) -> tuple[object, ...]:
    at = status.round
    updates = [(seat.member, seat.submission) for seat in status.seats]
    return at.number, at.attempt, at.seed, at.model, at.dropped, updates
