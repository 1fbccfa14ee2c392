"""What a member claims about itself when it joins."""

from pydantic import Field

from fedmerit.documents.base import Cid, Digest, Document, Record


class DataClaims(Record):
    """Hashes are salted with a secret of the member's, so a guess of its rows cannot be tested."""

    file_hash: Digest
    encoded_hash: Digest
    """Of the rows after the spec's encoding."""
    rows: int = Field(ge=1)
    labels: tuple[str, ...]
    """The classes that occur. Empty for a numeric target, and under DP-SGD."""
    provenance: str = Field(max_length=2000)
    preprocessing: tuple[str, ...]
    """The steps from the file to the encoded rows, in order."""


class MemberClaims(Document):
    version: str
    code_hash: Digest
    data: DataClaims | None
    """None for a member that only verifies."""
    sample: Cid | None = None
    """The rows that it gives to a pooled validation set."""
