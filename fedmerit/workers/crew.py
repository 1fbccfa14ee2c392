"""Hands out items to workers, and takes back those of a worker that is lost."""

import logging
import secrets
import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from fedmerit.workers.base import Item, Result, Work, Workers
from fedmerit.workers.lane import Lane, Parcel, WorkerLostError

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_MOST_LOSSES = 2
"""An item may be what kills its workers, so after this many it is done here."""


class Job:
    """One call of `map`. Each lane has a thread, which takes one item at a time."""

    def __init__(self, parcel: Parcel, items: Sequence[Any], warn: Callable[[str], None]) -> None:
        self.parcel, self.items, self._warn = parcel, items, warn
        self.waiting = deque(range(len(items)))
        self.at_work: set[Lane] = set()
        """Those that have been given an item."""
        self.employed: set[Lane] = set()
        self._lost: set[Lane] = set()
        self._losses: Counter[int] = Counter()
        self._unreported = len(items)
        self._outcomes: SimpleQueue[Callable[[], tuple[Any, Any]] | None] = SimpleQueue()

    @property
    def is_done(self) -> bool:
        return not self._unreported

    def employ(self, lanes: Sequence[Lane]) -> None:
        """No more of them than there are items for."""
        for lane in lanes:
            is_free = lane not in self.employed and lane not in self._lost and not lane.is_lost
            if is_free and len(self.employed - self.at_work) < len(self.waiting):
                self.employed.add(lane)
                threading.Thread(target=self._serve, args=(lane,), daemon=True).start()

    def advance(self, helps: bool) -> Iterator[tuple[Any, Any]]:
        """Yields a worker's result, or else one that is computed here, or else waits a little."""
        if helps and self._outcomes.empty() and (at := self._take()) is not None:
            self._outcomes.put(self._to_do_here(at))
        try:
            outcome = self._outcomes.get(timeout=_LOOK_SECONDS)
        except Empty:
            return
        if outcome:
            self._unreported -= 1
            yield outcome()

    def _serve(self, lane: Lane) -> None:
        try:
            # No item waits for a worker that is still starting.
            lane.deliver(self.parcel)
            while (at := self._take()) is not None:
                self.at_work.add(lane)
                self._perform(lane, at)
        except WorkerLostError as error:
            self._lost.add(lane)
            if not self.is_done:
                self._warn(f"Going on without {lane.name}: {str(error).rstrip('.')}.")
        except Exception as error:
            self._outcomes.put(_raising(error))
        finally:
            self.at_work.discard(lane)
            self.employed.discard(lane)
            self._outcomes.put(None)

    def _perform(self, lane: Lane, at: int) -> None:
        try:
            result = lane.perform(self.parcel, self.items[at])
        except WorkerLostError:
            self._losses[at] += 1
            if self._losses[at] < _MOST_LOSSES:
                self.waiting.appendleft(at)
            else:
                self._outcomes.put(self._to_do_here(at))
            raise
        self._outcomes.put(lambda: (self.items[at], result))

    def _to_do_here(self, at: int) -> Callable[[], tuple[Any, Any]]:
        return lambda: (self.items[at], self.parcel.work(self.items[at]))

    def _take(self) -> int | None:
        with suppress(IndexError):
            return self.waiting.popleft()
        return None

    def abandon(self) -> None:
        self.waiting.clear()
        self._unreported = 0


class Crew(Workers, ABC):
    def __init__(self) -> None:
        self._sender = secrets.token_hex()
        self._names: WeakKeyDictionary[Work[Any, Any], str] = WeakKeyDictionary()
        self._warnings: set[str] = set()

    def map(self, work: Work[Item, Result], items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
        name = self._names.setdefault(work, secrets.token_hex())
        job = Job(Parcel(self._sender, name, work), items, self._warn_once)
        try:
            yield from self._see_through(job)
        finally:
            job.abandon()

    @abstractmethod
    def _see_through(self, job: Job) -> Iterator[tuple[Any, Any]]: ...

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)


def _raising(error: Exception) -> Callable[[], Any]:
    def outcome() -> None:
        raise error

    return outcome
