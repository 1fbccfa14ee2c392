"""What examining any round of one task takes."""

from dataclasses import dataclass
from functools import cached_property

from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Spec
from fedmerit.documents.tensors import Tensors
from fedmerit.models import layout
from fedmerit.models.custom.admission import lacks_file
from fedmerit.store import Reader


@dataclass
class Desk:
    spec: Spec
    store: Reader
    device: str = "cpu"

    @cached_property
    def layout(self) -> Tensors:
        if lacks_file(self.spec):
            return self.store.layout_of(self.spec.first_model)
        return layout(self.spec)

    @cached_property
    def validation(self) -> Rows:
        return self.timed_store().rows(self.spec.validation, self.spec.data)

    def timed_store(self, waves: int = 1) -> Reader:
        """Reports, model, rows and updates may all time out, and some of the phase is left."""
        return self.store.within(self.spec.deadlines.judge / 8 / waves)
