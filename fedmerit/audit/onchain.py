"""All that an audit takes from the chain."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fedmerit.audit.bytecode import code_problem
from fedmerit.audit.history import History
from fedmerit.audit.snapshot import FrozenChain
from fedmerit.chain.connection import parse_address
from fedmerit.chain.contract import Event
from fedmerit.chain.replay import Replay
from fedmerit.chain.task import Task
from fedmerit.chain.types import Account, Books, Status


@dataclass(frozen=True)
class OnChain:
    task: Task
    status: Status
    books: Books
    accounts: dict[int, Account]
    code_problem: str | None
    events: list[Event]
    replay: Replay
    history: History

    @classmethod
    def read(cls, chain: FrozenChain) -> Self:
        task = Task(chain, parse_address(chain.snapshot.task, "a task"))
        status, books = task.status(), task.books()
        accounts = {account.id: account for account in task.accounts()}
        problem, replay = code_problem(task), Replay(task.terms, task.initiator)
        task.token.text(0)  # reads its decimals while the block is fresh
        events = list(task.events())
        history = History(task.terms.first_model, replay, events)
        return cls(task, status, books, accounts, problem, events, replay, history)

    def name(self, member: int) -> str:
        """With a part of the address where two members share a name."""
        return self._names.get(member, f"member {member}")

    @cached_property
    def _names(self) -> dict[int, str]:
        members = {number: account.member for number, account in self.accounts.items()}
        counts = Counter(member.name for member in members.values())
        return {
            number: one.name if counts[one.name] == 1 else f"{one.name} ({one.account[:10]})"
            for number, one in members.items()
        }
