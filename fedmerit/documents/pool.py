"""The part of a spec that pools the validation set from the members' rows, as FLBS does."""

from pydantic import Field

from fedmerit.documents.base import Record


class Pool(Record):
    share: float = Field(
        0.1,
        gt=0,
        le=0.5,
        description="The part of its rows that each trainer gives to the validation set. They "
        "leave its machine, and it does not train on them.",
    )
    max_rows: int = Field(500, ge=1, le=10**6, description="The most rows that one trainer gives.")

    def count(self, rows: int) -> int:
        """How many a member with this many rows gives."""
        return min(max(1, round(self.share * rows)), self.max_rows)
