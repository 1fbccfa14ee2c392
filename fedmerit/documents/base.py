"""What all stored documents share: a format version and one canonical byte form."""

import json
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from fedmerit.errors import MalformedError

Cid = Annotated[str, StringConstraints(pattern=r"^bafybei[a-z2-7]{52}$")]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Address = Annotated[str, StringConstraints(pattern=r"^0x[0-9a-fA-F]{40}$")]

MAX_DOCUMENT_BYTES = 16 * 2**20


class Record(BaseModel):
    """An immutable part of a document. Unknown keys are refused, so a typo cannot pass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Document(Record):
    """A record that is stored on its own."""

    format: Literal[1] = Field(1, description="The version of this file's format.")

    def to_bytes(self) -> bytes:
        """Equal documents give equal bytes, and so equal CIDs."""
        fields = self.model_dump(mode="json")
        return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise MalformedError(f"not a valid {cls.__name__}: {first_problem(error)}") from None


def first_problem(error: ValidationError) -> str:
    """One line for the first thing that is wrong, with the key as the user would write it."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
