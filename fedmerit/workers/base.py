"""All that the code which has work to do knows of where it is done."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Work(ABC, Generic[Item, Result]):
    """What many items have in common. It is pickled to each worker once, and must not change."""

    @abstractmethod
    def __call__(self, item: Item) -> Result:
        """The same wherever it runs. It runs again if a worker is lost."""

    def arrive(self) -> None:
        """Runs on a worker before the first item. If it raises, that worker is not used."""


class Workers:
    """Does every item in this process. Subclasses have help."""

    gpu: str | None = None
    """The device for work that would otherwise be done in NumPy."""

    def map(self, work: Work[Item, Result], items: Sequence[Item]) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order."""
        return ((item, work(item)) for item in items)

    def close(self) -> None:
        """Stops the processes that it started, and has the others forget what they were sent."""


class OnGpu(Workers):
    """In this process, since more would only take turns on the one GPU."""

    def __init__(self, device: str) -> None:
        self.gpu = device


HERE = Workers()
