"""What examining is like for every kind of round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import ceil
from typing import Generic, TypeVar

from fedmerit.chain.types import Score
from fedmerit.documents.base import Document
from fedmerit.documents.report import Entry, LeftOut
from fedmerit.documents.tensors import Tensors
from fedmerit.documents.trace_report import TraceEntry
from fedmerit.errors import MalformedError, TooLargeError, UnavailableError
from fedmerit.examination.case import Case, Revealed, Ruling
from fedmerit.examination.desk import Desk
from fedmerit.models.users_code import UsersCodeError
from fedmerit.protocol.inputs import Finding, Verdict
from fedmerit.store import Reader

K = TypeVar("K")
R = TypeVar("R", bound=Document)
T = TypeVar("T")

_FETCHES_AT_ONCE = 8
_DROPPED = LeftOut(kind="dropped", reason="two pairs of judges disagreed about it")


def score_of(entry: Entry | TraceEntry) -> Score:
    first, second, third = entry.parts
    return Score(paid=entry.score, first=first, second=second, third=third)


class Examination(ABC, Generic[R]):
    """One attempt at one round. What it has fetched or found once, it keeps."""

    report_type: type[R]

    def __init__(self, desk: Desk, case: Case) -> None:
        self.case = case
        self._desk = desk
        self._findings: dict[tuple[Ruling, int | None], Finding] = {}

    @abstractmethod
    def evaluate(self) -> R:
        """Raises `UnavailableError` or `MalformedError` without an input that all depends on."""

    @abstractmethod
    def ruling_of(self, report: R, cid: str) -> Ruling:
        """What belongs on chain with this report."""

    def anticipate(self, is_over: Callable[[], bool]) -> None:
        """Do what part of a check needs no report, until `is_over`."""

    def check(self, ruling: Ruling, sample: int | None = None) -> Finding:
        """Is the evaluation right? With `sample`, only that many measurements are repeated."""
        if (ruling, sample) not in self._findings:
            self._findings[ruling, sample] = self._check(ruling, sample)
        return self._findings[ruling, sample]

    def new_model(self, ruling: Ruling) -> bytes | None:
        """What follows from the ruling, or None if an input is not to be had here."""
        try:
            return self._new_model(ruling)
        except (UnavailableError, MalformedError):
            return None

    def check_model(self, ruling: Ruling, published: str) -> tuple[Finding, bytes | None]:
        """Is the new model right? If so, here are its bytes."""
        model = self.new_model(ruling)
        if model is None:
            return Finding(Verdict.CONTESTED, "an input of the new model cannot be fetched"), None
        if (expected := self._desk.store.cid_of(model)) != published:
            reason = f"the new model should be {expected}, not {published}"
            return Finding(Verdict.WRONG, reason), None
        return Finding(Verdict.SOUND, "the new model follows from the evaluation"), model

    @abstractmethod
    def _check_report(self, report: R, sample: int | None) -> Finding: ...

    @abstractmethod
    def _new_model(self, ruling: Ruling) -> bytes | None: ...

    def _check(self, ruling: Ruling, sample: int | None) -> Finding:
        try:
            report = self._desk.timed_store().document(self.report_type, ruling.report)
        except UnavailableError as error:
            return Finding(Verdict.CONTESTED, f"the report cannot be fetched: {error}")
        except MalformedError as error:
            return Finding(Verdict.WRONG, f"the report cannot be read: {error}")
        if self.ruling_of(report, ruling.report) != ruling:
            return Finding(Verdict.WRONG, "the scores or weights on chain are not the report's")
        try:
            return self._check_report(report, sample)
        except (UnavailableError, MalformedError, UsersCodeError) as error:
            return Finding(Verdict.CONTESTED, f"the round cannot be checked here: {error}")

    @cached_property
    def _base(self) -> Tensors:
        return self._desk.timed_store().model(self.case.model, self._desk.layout)

    def _fetch_all(
        self, revealed: Sequence[Revealed], fetch: Callable[[Reader, str], T]
    ) -> list[T | LeftOut]:
        """For each, the content or why there is none."""
        dropped = self.case.dropped
        cids = [one.cid for one in revealed if one.member not in dropped]
        fetched = iter(self._fetch_each(cids, fetch))
        return [_DROPPED if one.member in dropped else next(fetched) for one in revealed]

    def _fetch_each(
        self, keys: Sequence[K], fetch: Callable[[Reader, K], T], files_each: int = 1
    ) -> list[T | LeftOut]:
        store = self._desk.timed_store(files_each * max(1, ceil(len(keys) / _FETCHES_AT_ONCE)))

        def one(key: K) -> T | LeftOut:
            try:
                return fetch(store, key)
            except UnavailableError as error:
                return LeftOut(kind="unavailable", reason=str(error))
            except TooLargeError as error:
                return LeftOut(kind="too_large", reason=str(error))
            except MalformedError as error:
                return LeftOut(kind="malformed", reason=str(error))

        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            return list(pool.map(one, keys))
