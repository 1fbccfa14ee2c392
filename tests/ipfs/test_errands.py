import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from fedmerit.ipfs import errands
from fedmerit.ipfs.errands import Errands

PATIENCE = 60


def test_calls_in_a_row_share_a_thread_even_after_an_error(monkeypatch):
    monkeypatch.setattr(errands, "_IDLE_SECONDS", PATIENCE)
    runner = Errands()
    first = runner.within(PATIENCE, threading.current_thread)
    with pytest.raises(ZeroDivisionError):
        runner.within(PATIENCE, lambda: 1 / 0)
    assert runner.within(PATIENCE, threading.current_thread) is first


def test_work_that_was_abandoned_holds_up_no_other():
    runner, over = Errands(), threading.Event()
    with pytest.raises(TimeoutError):
        runner.within(0.01, over.wait)
    assert runner.within(PATIENCE, lambda: "done") == "done"
    over.set()


def test_a_thread_that_cannot_start_spoils_no_later_call():
    runner, done = Errands(), []
    with (
        patch.object(threading.Thread, "start", side_effect=RuntimeError),
        pytest.raises(RuntimeError),
    ):
        runner.within(PATIENCE, lambda: done.append("refused"))
    runner.within(PATIENCE, lambda: done.append("later"))
    assert done == ["later"]


def test_every_call_has_a_thread_while_idle_ones_are_ending(monkeypatch):
    monkeypatch.setattr(errands, "_IDLE_SECONDS", 0.0001)
    runner, all_at_once = Errands(), threading.Barrier(8, timeout=PATIENCE)
    with ThreadPoolExecutor(8) as callers:
        places = callers.map(lambda _: runner.within(PATIENCE, all_at_once.wait), range(800))
        assert sorted(places) == sorted([*range(8)] * 100)
    last = runner.within(PATIENCE, threading.current_thread)
    last.join(PATIENCE)
    assert not last.is_alive()
