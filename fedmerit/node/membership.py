"""What all of a node's duties work with."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fedmerit.chain.sender import Sender
from fedmerit.chain.task import Task
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Spec
from fedmerit.documents.tensors import Tensors
from fedmerit.models import layout
from fedmerit.node.identity import LocalData
from fedmerit.store import Store


@dataclass
class Membership:
    task: Task
    sender: Sender
    store: Store
    spec: Spec
    data: LocalData | None
    folder: Path
    """For this key's state in this task."""
    device: str = "cpu"
    reports_activations: bool = True
    _validation: Rows | None = field(default=None, init=False)

    @cached_property
    def layout(self) -> Tensors:
        return layout(self.spec)

    def validation(self, store: Store) -> Rows:
        """Fetched once."""
        if self._validation is None:
            self._validation = store.rows(self.spec.validation, self.spec.data)
        return self._validation


def state_folder(home: Path, task: Task, sender: Sender) -> Path:
    return home / "nodes" / f"{task.chain.id}-{task.address}" / sender.address
