"""`task host`: fetches and keeps every file of a task, so that members get them from here.

IPFS peers pass on only what they hold. Two members that accept no connections therefore need a
peer that both can dial, and that wants all of their files.
"""

import logging
import threading
import time
from collections.abc import Iterator
from queue import SimpleQueue
from typing import NamedTuple

from fedmerit.chain.connection import RefusedError
from fedmerit.chain.contract import Event
from fedmerit.chain.task import Task
from fedmerit.chain.types import ZERO, Kind
from fedmerit.chain.waiting import Commentary
from fedmerit.documents.activations import MAX_ACTIVATIONS_BYTES
from fedmerit.documents.base import MAX_DOCUMENT_BYTES
from fedmerit.documents.cid import cid_from_digest
from fedmerit.errors import MalformedError, UnavailableError, UnreachableError
from fedmerit.ipfs.kubo import Kubo
from fedmerit.store.store import MAX_ROWS_BYTES, Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_PAUSE_SECONDS = 1.0
# Kubo keeps the blocks that it got, so a large file may arrive over several tries.
_TRY_SECONDS = 20.0
_FIRST_TRIES_AT_ONCE = 16
_RETRIES_AT_ONCE = 4
_GRACE_SECONDS = 60.0
_ENCRYPTION_BYTES = 2**16
_BLOCKS_READ_AGAIN = 12


class File(NamedTuple):
    cid: str
    limit: int


class Hosted(NamedTuple):
    kept: int
    missing: list[str]


def host(task: Task, store: Store, grace: float = _GRACE_SECONDS) -> Hosted:
    """Return once the task has ended and all is here, or `grace` seconds after its end."""
    spec = store.spec(task.terms.spec)
    first_model = store.ipfs.fetch(spec.first_model, MAX_ROWS_BYTES, _GRACE_SECONDS)
    # An update is a model with a longer header.
    model_bytes = len(first_model) + MAX_DOCUMENT_BYTES
    with _Keeper(store.ipfs) as keeper:
        for cid in filter(
            None, (task.terms.spec, spec.first_model, spec.validation, spec.tuning_set)
        ):
            keeper.want(File(cid, MAX_ROWS_BYTES))
        for event in _events(task):
            digest, limit = _file_of(event, task, model_bytes)
            if digest != ZERO:
                keeper.want(File(cid_from_digest(digest), limit + _ENCRYPTION_BYTES))
        return keeper.wait(grace)


def _file_of(event: Event, task: Task, model_bytes: int) -> tuple[bytes, int]:
    """The digest that it names, or zero, and the most bytes that such a file may have."""
    match event.name:
        case "Joined":
            return event["application"]["claims"], MAX_DOCUMENT_BYTES
        case "Revealed":
            closing = task.terms.kind_of(event["round"]) == Kind.CLOSING
            return event["cid"], MAX_ACTIVATIONS_BYTES if closing else model_bytes
        case "Evaluated":
            return event["report"], MAX_DOCUMENT_BYTES
        case "Aggregated":
            return event["model"], model_bytes
        case "Unsealed":
            return event["testSet"], MAX_ROWS_BYTES
    return ZERO, 0


def _events(task: Task) -> Iterator[Event]:
    """Up to the task's end, through outages. Some come more than once."""
    comment, first, said, head = Commentary(task), task.created_in, "", None
    while True:
        try:
            latest = task.chain.block("latest")
            if latest["hash"] != head:
                last = int(latest["number"], 16)
                events = list(task.events_between(first, last))
                yield from events
                if any(event.name == "Ended" for event in events):
                    return
                # A reorganisation, or a provider whose logs lag, can add to blocks already read.
                first, head = max(first, last - _BLOCKS_READ_AGAIN), latest["hash"]
            comment()
            said = ""
        except (UnreachableError, RefusedError) as error:
            if said != str(error):
                log.warning("%s Trying again until it answers.", said := str(error))
            time.sleep(_PAUSE_SECONDS)
        time.sleep(_POLL_SECONDS)


class _Keeper:
    """Retries have threads of their own, so that files which nobody holds delay no new one."""

    def __init__(self, ipfs: Kubo) -> None:
        self._ipfs = ipfs
        self._seen: set[str] = set()
        self._missing: set[str] = set()
        self._kept = 0
        self._changed = threading.Condition()
        self._closed = False
        self._new: SimpleQueue[File | None] = SimpleQueue()
        self._again: SimpleQueue[File | None] = SimpleQueue()
        self._queues = [self._new] * _FIRST_TRIES_AT_ONCE + [self._again] * _RETRIES_AT_ONCE

    def __enter__(self) -> "_Keeper":
        for queue in self._queues:
            threading.Thread(target=self._work, args=(queue,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for queue in self._queues:
            queue.put(None)

    def want(self, file: File) -> None:
        if file.cid not in self._seen:
            self._seen.add(file.cid)
            with self._changed:
                self._missing.add(file.cid)
            self._new.put(file)

    def wait(self, seconds: float) -> Hosted:
        with self._changed:
            self._changed.wait_for(lambda: not self._missing, seconds)
            return Hosted(self._kept, sorted(self._missing))

    def _work(self, queue: SimpleQueue[File | None]) -> None:
        while (file := queue.get()) and not self._closed:
            try:
                self._ipfs.fetch(file.cid, file.limit, _TRY_SECONDS)
                self._ipfs.pin(file.cid, _TRY_SECONDS)
                self._done(file, kept=True)
            except MalformedError as error:
                log.warning("Not keeping a file: %s.", error)
                self._done(file, kept=False)
            except (UnavailableError, UnreachableError) as error:
                if queue is self._new:
                    log.warning("Still looking for a file: %s", error)
                time.sleep(_PAUSE_SECONDS)
                self._again.put(file)

    def _done(self, file: File, kept: bool) -> None:
        with self._changed:
            self._missing.remove(file.cid)
            self._kept += kept
            self._changed.notify()
