"""The node's loop: read the task's state, do the duty that is due, send the transaction."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from fedmerit.chain.connection import RefusedError
from fedmerit.chain.reverts import RevertedError
from fedmerit.chain.sender import Call, NoGasError
from fedmerit.chain.types import Account, Kind, Phase, Standing, Status, Step
from fedmerit.chain.waiting import Names, describe
from fedmerit.errors import FedmeritError, UnreachableError
from fedmerit.node.judging import Judge
from fedmerit.node.membership import Membership
from fedmerit.node.training import Trainer

log = logging.getLogger(__name__)

Watch = Literal["all", "sample", "off"]
WATCH_SAMPLE = 16

_RETRY_SECONDS = 1.0
_RACE_SECONDS = 0.1
_LOOK_AGAIN_SECONDS = 2.0
_QUIET_SECONDS = 1.0
# Refusals that only mean that another transaction came first, or that time is up.
_RACES = (
    "StaleTicket",
    "NotDue",
    "TooEarly",
    "TooLate",
    "WrongPhase",
    "AlreadyVoted",
    "CannotResume",
)


class View(NamedTuple):
    """The task and this member, as of one block."""

    status: Status
    me: Account
    block: str
    """Its hash, since a reorganisation can replace a block and keep the height."""
    settled: bool
    """Whether the phase began enough blocks ago to be acted on."""


class Node:
    """The chain is its memory, so it can be stopped and started again at any moment."""

    def __init__(
        self, membership: Membership, watch: Watch = "sample", confirmations: int = 0
    ) -> None:
        self._membership = membership
        self._task = membership.task
        self._watch = watch
        self._confirmations = confirmations
        self._trainer = membership.data and Trainer(membership, membership.data)
        self._judge = Judge(membership)
        self._names = Names(self._task)
        self._idle_in: object = None
        self._said = ""

    def run(self) -> None:
        """Return when the task has ended, or this member is out of it for good."""
        while True:
            try:
                view = self.look()
                if view.settled and view.status.round.phase == Phase.ENDED:
                    self._say(describe(view.status, self._task.terms, self._names))
                    return
                if self.act(view):
                    continue
                if view.settled and _is_out(view.status, view.me):
                    self._say("This member has left the task, or is benched for good.")
                    return
                self._wait(view)
            except RevertedError as error:
                if error.name in _RACES:
                    time.sleep(_RACE_SECONDS)  # the winner may still be waiting for its block
                else:
                    self._trouble(error)
            except (UnreachableError, RefusedError, NoGasError) as error:
                self._trouble(error)

    def look(self) -> View:
        task = self._task
        head = task.chain.block("latest")
        height = int(head["number"], 16)
        status, me = task.status(height), task.account(self._membership.sender.address, height)
        earlier = max(height - self._confirmations, task.created_in)
        settled = earlier == height or task.status(earlier).round.inputs == status.round.inputs
        return View(status, me, head["hash"], settled)

    def act(self, view: View) -> bool:
        """Do the duty that is due, and say whether that took a transaction."""
        at = view.status.round
        # A duty that called for no transaction is not done again at every block.
        situation = (at.inputs, at.confirmed, view.me)
        if not view.settled or situation == self._idle_in or self._task.chain.now() >= at.expiry:
            return False
        call = self._duty(view.status, view.me)
        if call is None:
            self._idle_in = situation
            return False
        self._membership.sender.send(call)
        return True

    def _duty(self, status: Status, me: Account) -> Call | None:
        at, member = status.round, me.member
        if member.standing == Standing.AWAY and at.phase != Phase.VOTE:
            self._say("This member was benched for missing its duties, and resumes.")
            return self._task.resume()
        step = me.step_in(at.number)
        if at.kind == Kind.CLOSING and step == Step.NONE and member.standing == Standing.ACTIVE:
            step = Step.SEATED  # every active trainer may report
        watches = self._watch != "off" and me.is_active_verifier
        watches = watches and me.id not in (at.evaluator, at.aggregator)
        sample = WATCH_SAMPLE if self._watch == "sample" else None
        match at.phase:
            case Phase.COMMIT if self._trainer and step == Step.SEATED:
                return self._trainer.commit(at, me)
            case Phase.REVEAL if self._trainer and step == Step.COMMITTED:
                return self._trainer.reveal(at, me)
            case Phase.EVALUATE if me.id == at.evaluator:
                return self._judge.evaluate(status)
            case Phase.AGGREGATE if me.id == at.aggregator:
                return self._judge.aggregate(status)
            case Phase.AGGREGATE if watches:
                self._judge.look_ahead(status, sample)
            case Phase.REVIEW if me.id == at.evaluator and not at.confirmed:
                return self._judge.review(status)
            case Phase.REVIEW if watches:
                return self._judge.watch(status, sample)
            case Phase.VOTE if me.is_active_verifier and member.voted_in != status.dispute.number:
                return self._judge.vote(status)
        return None

    def _wait(self, view: View) -> None:
        """Until there is a new block, looking less often the longer it takes."""
        status, me, block, settled = view
        chain = self._task.chain
        started = time.monotonic()
        next_look = 0.0
        while True:
            waited = time.monotonic() - started
            if waited >= next_look:
                next_look = waited + _LOOK_AGAIN_SECONDS
                # Members take turns at being first, so that they do not all pay for one advance.
                turn = (me.id + status.round.number) % min(status.member_count, 4)
                live = status.round.phase != Phase.ENDED
                if live and chain.now() >= status.round.advances_at + turn:
                    self._membership.sender.send(self._task.advance(status.round))
                    return
            if waited >= _QUIET_SECONDS:
                unsettled = f"Waiting for {self._confirmations} more block(s) to confirm the last."
                self._say(describe(status, self._task.terms, self._names) if settled else unsettled)
            time.sleep(min(0.02 + waited / 10, 1.0))
            if chain.block("latest")["hash"] != block:
                return

    def _trouble(self, error: FedmeritError) -> None:
        self._say(f"{error} The node keeps trying.", logging.WARNING)
        time.sleep(_RETRY_SECONDS)

    def _say(self, message: str, level: int = logging.INFO) -> None:
        if message != self._said:
            log.log(level, "%s", message)
        self._said = message


def _is_out(status: Status, me: Account) -> bool:
    """Out of later rounds, with no duty left in this one."""
    at = status.round
    seated = me.step_in(at.number) in (Step.SEATED, Step.COMMITTED)
    busy = seated or me.id in (at.evaluator, at.aggregator)
    return me.member.standing in (Standing.BENCHED, Standing.LEFT) and not busy


@contextmanager
def sole_node(folder: Path) -> Iterator[None]:
    """Two nodes on one key would commit to one update and try to reveal another."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "node.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise FedmeritError(
            "A node is already running with this key in this task. Stop it, or use another key."
        ) from None
    try:
        yield
    finally:
        lock.release()
