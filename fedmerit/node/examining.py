"""Fetches what a round is judged on, and computes or recomputes its results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from math import ceil
from typing import Generic, TypeVar

from fedmerit.aggregator import fuse
from fedmerit.chain.types import Kind, Score, Status
from fedmerit.documents.cid import cid_from_digest
from fedmerit.documents.report import Entry, LeftOut, Report
from fedmerit.documents.rows import Rows
from fedmerit.documents.tensors import Tensors, tensors_to_bytes
from fedmerit.documents.trace_report import TraceEntry, TraceReport
from fedmerit.errors import MalformedError, TooLargeError, UnavailableError
from fedmerit.node.membership import Membership
from fedmerit.protocol.checking import check_report
from fedmerit.protocol.closing import ClosingInputs, Reporter, check_trace, trace_round
from fedmerit.protocol.evaluation import evaluate_round
from fedmerit.protocol.inputs import Finding, RoundInputs, Submission, Verdict
from fedmerit.store import Store

R = TypeVar("R", Report, TraceReport)
T = TypeVar("T")

_FETCHES_AT_ONCE = 8
_DROPPED = LeftOut(kind="dropped", reason="two pairs of judges disagreed about it")


def score_of(entry: Entry | TraceEntry) -> Score:
    first, second, third = entry.parts
    return Score(paid=entry.score, first=first, second=second, third=third)


def weight_of(entry: Entry | TraceEntry) -> int:
    return entry.weight if isinstance(entry, Entry) else 0


class Examination(ABC, Generic[R]):
    """One attempt at one round. What it has fetched or found once, it keeps."""

    def __init__(self, membership: Membership, status: Status) -> None:
        self._membership = membership
        self._status = status
        self._findings: dict[tuple[object, ...], Finding] = {}

    @abstractmethod
    def evaluate(self) -> R:
        """Raises `UnavailableError` or `MalformedError` without a model or a validation set."""

    @abstractmethod
    def new_model(self, status: Status) -> bytes | None:
        """What the weights on chain give, or None if an input is not to be had here."""

    def is_of(self, status: Status) -> bool:
        return _identity(status) == _identity(self._status)

    def check(self, status: Status, sample: int | None = None) -> Finding:
        """Is the evaluation that is on chain right?"""
        key = (status.round.report, status.seats, sample)
        if key not in self._findings:
            self._findings[key] = self._check(status, sample)
        return self._findings[key]

    @abstractmethod
    def _fetch_report(self, cid: str) -> R: ...

    @abstractmethod
    def _check_report(self, report: R, sample: int | None) -> Finding: ...

    def _check(self, status: Status, sample: int | None) -> Finding:
        try:
            report = self._fetch_report(status.round.report)
        except UnavailableError as error:
            return Finding(Verdict.CONTESTED, f"the report cannot be fetched: {error}")
        except MalformedError as error:
            return Finding(Verdict.WRONG, f"the report cannot be read: {error}")
        reported = [(entry.member, score_of(entry), weight_of(entry)) for entry in report.entries]
        if reported != [(seat.member, seat.score, seat.weight) for seat in status.seats]:
            return Finding(Verdict.WRONG, "the scores or weights on chain are not the report's")
        try:
            return self._check_report(report, sample)
        except (UnavailableError, MalformedError) as error:
            return Finding(Verdict.CONTESTED, f"the round cannot be checked here: {error}")

    @cached_property
    def _base(self) -> Tensors:
        return self._store().model(self._status.round.model, self._membership.layout)

    def _fetch_all(
        self, revealed: Sequence[tuple[int, str]], fetch: Callable[[Store, str], T]
    ) -> list[T | LeftOut]:
        """For each member and CID, the content or why there is none."""
        store = self._store(waves=max(1, ceil(len(revealed) / _FETCHES_AT_ONCE)))

        def one(submission: tuple[int, str]) -> T | LeftOut:
            member, cid = submission
            if self._status.round.dropped & self._status.mask_of((member,)):
                return _DROPPED
            try:
                return fetch(store, cid)
            except UnavailableError as error:
                return LeftOut(kind="unavailable", reason=str(error))
            except TooLargeError as error:
                return LeftOut(kind="too_large", reason=str(error))
            except MalformedError as error:
                return LeftOut(kind="malformed", reason=str(error))

        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            return list(pool.map(one, revealed))

    def _store(self, waves: int = 1) -> Store:
        """Report, model, rows and updates may all time out, and half of the phase is left."""
        return self._membership.store.within(self._membership.task.terms.judge_time / 8 / waves)


class TrainingExamination(Examination[Report]):
    def evaluate(self) -> Report:
        spec, device = self._membership.spec, self._membership.device
        validation = self._membership.validation(self._store())
        return evaluate_round(spec, validation, self._inputs, device)

    def new_model(self, status: Status) -> bytes | None:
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

    def _fetch_report(self, cid: str) -> Report:
        return self._store().document(Report, cid)

    def _check_report(self, report: Report, sample: int | None) -> Finding:
        spec, device = self._membership.spec, self._membership.device
        validation = self._membership.validation(self._store())
        return check_report(spec, validation, self._inputs, report, sample, device)

    @cached_property
    def _inputs(self) -> RoundInputs:
        at, base = self._status.round, self._base
        revealed = [(seat.member, seat.submission) for seat in self._status.seats]
        contents = self._fetch_all(revealed, lambda store, cid: store.update(cid, base))
        submissions = tuple(
            Submission(member, cid, content)
            for (member, cid), content in zip(revealed, contents, strict=True)
        )
        return RoundInputs(at.number, at.seed, at.model, base, submissions)


class ClosingExamination(Examination[TraceReport]):
    """Tracing is cheap and exact, so even a watcher checks all of it."""

    def evaluate(self) -> TraceReport:
        return trace_round(self._membership.spec, self._inputs)

    def new_model(self, status: Status) -> bytes | None:
        try:
            return tensors_to_bytes(self._base)
        except (UnavailableError, MalformedError):
            return None

    def _fetch_report(self, cid: str) -> TraceReport:
        return self._store().document(TraceReport, cid)

    def _check_report(self, report: TraceReport, sample: int | None) -> Finding:
        return check_trace(self._membership.spec, self._inputs, report)

    @cached_property
    def _inputs(self) -> ClosingInputs:
        """A batch is traced against everyone who reported, since all share each row's credit."""
        membership, at = self._membership, self._status.round
        closing = membership.task.terms.rounds + 1
        reporting = [one for one in membership.task.accounts() if one.revealed_in(closing)]
        revealed = [(one.id, cid_from_digest(one.member.submission)) for one in reporting]
        contents = self._fetch_all(revealed, Store.activations)
        reporters = tuple(
            Reporter(account.id, cid, content, account.member.totals.paid)
            for account, (_, cid), content in zip(reporting, revealed, contents, strict=True)
        )
        batch = tuple(seat.member for seat in self._status.seats)
        return ClosingInputs(at.number, at.model, self._base, *self._test(), reporters, batch)

    def _test(self) -> tuple[str, Rows]:
        """The validation set stands in for a test set that stayed sealed or cannot be read."""
        membership, store = self._membership, self._store()
        if cid := self._status.test_set:
            with suppress(UnavailableError, MalformedError):
                return cid, store.rows(cid, membership.spec.data)
        return membership.spec.validation, membership.validation(store)


def examine(membership: Membership, status: Status) -> TrainingExamination | ClosingExamination:
    closing = status.round.kind == Kind.CLOSING
    return (ClosingExamination if closing else TrainingExamination)(membership, status)


def _identity(status: Status) -> tuple[object, ...]:
    at = status.round
    updates = [(seat.member, seat.submission) for seat in status.seats]
    return at.number, at.attempt, at.seed, at.model, at.dropped, status.test_set, updates
