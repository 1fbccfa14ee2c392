"""How rows become numbers. It is fixed in the spec, so that all members agree."""

from pydantic import Field

from fedmerit.documents.base import Record


class Schema(Record):
    label: str = Field(description="The column to predict.")
    classes: tuple[str, ...] = Field(min_length=2, description="The label's values, in order.")
    image: tuple[int, int, int] | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One encoded row: (features,) for a table, (channels, height, width) for an image."""
        raise NotImplementedError
