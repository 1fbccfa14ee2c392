"""Tasks' documents. They are known by their CIDs, so no reorganisation can make one wrong."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from fedmerit.chain.cards import ReadingKey
from fedmerit.chain.task import Task
from fedmerit.chain.types import Kind
from fedmerit.documents.post_report import PostReport
from fedmerit.documents.report import Report
from fedmerit.documents.spec import Spec
from fedmerit.errors import FedmeritError, UnreachableError
from fedmerit.index.later import Later, Workers
from fedmerit.index.notices import Notices
from fedmerit.ipfs.kubo import Kubo
from fedmerit.store import Store

T = TypeVar("T")

_FETCHES_AT_ONCE = 4
_FETCH_SECONDS = 10.0
_CHECKED_FOR_SECONDS = 1.0
_WHOLE_REPORTS_KEPT = 8
_STORES_KEPT = 256


class Digest(NamedTuple):
    """What is kept of every report."""

    measures: dict[str, float]
    left_out: dict[int, str]
    """The reasons, by member."""


class Library:
    """Fetches nothing until `check` has found IPFS."""

    def __init__(self, connect: Callable[[], Kubo], key: ReadingKey | None) -> None:
        self.key = key
        self._connect = connect
        self._ipfs = Later(self._checked, fresh_for=_CHECKED_FOR_SECONDS)
        self._workers = Workers(_FETCHES_AT_ONCE)
        self._kept: dict[tuple[object, ...], Later[Any]] = {}
        self._whole = lru_cache(_WHOLE_REPORTS_KEPT)(self._whole_report)
        self.store_of = lru_cache(_STORES_KEPT)(self._opened)

    def close(self) -> None:
        self._workers.close()

    def check(self, notices: Notices) -> None:
        notices.take(self._ipfs.ask(), "IPFS", "ipfs_away")

    @property
    def ipfs(self) -> Kubo:
        assert self._ipfs.value, "work is only started through `asked`"
        return self._ipfs.value

    def about(self, task: Task) -> Later[dict[str, Any]]:
        key = (task.address, task.terms.spec)
        return self._once(key, lambda: _about(self.store_of(task).spec(task.terms.spec)))

    def digest(self, task: Task, kind: Kind, cid: str) -> Later[Digest]:
        """Of a training or post-processing round."""

        def read() -> Digest:
            if kind == Kind.POST_PROCESSING:
                return Digest(self.store_of(task).document(PostReport, cid).after, {})
            report = self.store_of(task).document(Report, cid)
            reasons = {one.member: one.left_out.reason for one in report.entries if one.left_out}
            return Digest(report.measures, reasons)

        return self._once((task.address, task.terms.spec, kind, cid), read)

    def report(self, task: Task, cid: str) -> Later[Report]:
        return self.asked(self._whole(task, cid))

    def _whole_report(self, task: Task, cid: str) -> Later[Report]:
        return Later(lambda: self.store_of(task).document(Report, cid), self._workers)

    def _once(self, key: tuple[object, ...], read: Callable[[], T]) -> Later[T]:
        later = self._kept.get(key) or self._kept.setdefault(key, Later(read, self._workers))
        return self.asked(later)

    def asked(self, later: Later[T], version: object = None) -> Later[T]:
        """Work that needs IPFS is not started while that is away."""
        return later.ask(version) if self._ipfs.value and not self._ipfs.problem else later

    def _opened(self, task: Task) -> Store:
        return Store(self.ipfs, patience=_FETCH_SECONDS).opened(task, lambda: self.key)

    def _checked(self) -> Kubo:
        try:
            kubo = self._connect()
            kubo.check()
        except FedmeritError as problem:  # such as that none is set
            raise UnreachableError(str(problem)) from None
        return kubo


def _about(spec: Spec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "model": spec.model.kind,
        "label": spec.data.label,
        "classes": len(spec.data.classes),
        "inputs": "images" if spec.data.image else "table",
        "scoring": spec.scoring.rule,
        "validation": spec.validation,
        "private": spec.privacy is not None,
    }
