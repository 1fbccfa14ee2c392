"""Documents by CID. Whatever is fetched is checked before anything else sees it."""

from copy import copy
from typing import Protocol, Self, TypeVar

from fedmerit.documents.activations import MAX_ACTIVATIONS_BYTES
from fedmerit.documents.base import MAX_DOCUMENT_BYTES, Document
from fedmerit.documents.rows import Rows
from fedmerit.documents.schema import Schema
from fedmerit.documents.spec import Spec
from fedmerit.documents.tensors import (
    MAX_MODEL_BYTES,
    Tensors,
    rows_from_bytes,
    size_limit,
    tensors_from_bytes,
    zeros_for,
)
from fedmerit.documents.update import UpdateClaims, update_from_bytes
from fedmerit.ipfs.kubo import Kubo

D = TypeVar("D", bound=Document)

MAX_ROWS_BYTES = 2 * 2**30
_SEARCH_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 500_000
_MOST_SECONDS = 3600.0


class Source(Protocol):
    def fetch(self, cid: str, max_bytes: int, timeout: float) -> bytes:
        """The bytes that hash to `cid`."""


class Reader:
    def __init__(self, source: Source, patience: float = _MOST_SECONDS) -> None:
        self._source = source
        self._patience = patience

    def within(self, seconds: float) -> Self:
        """The same, with no fetch taking longer than this."""
        hurried = copy(self)
        hurried._patience = min(self._patience, seconds)
        return hurried

    def spec(self, cid: str) -> Spec:
        return self.document(Spec, cid)

    def document(self, kind: type[D], cid: str) -> D:
        return kind.from_bytes(self._fetch(cid, MAX_DOCUMENT_BYTES))

    def rows(self, cid: str, schema: Schema) -> Rows:
        return rows_from_bytes(self._fetch(cid, MAX_ROWS_BYTES), schema)

    def model(self, cid: str, like: Tensors) -> Tensors:
        return tensors_from_bytes(self._fetch(cid, size_limit(like)), like)

    def layout_of(self, cid: str) -> Tensors:
        """Zeros like that model, for a reader who cannot build it."""
        tensors = tensors_from_bytes(self._fetch(cid, MAX_MODEL_BYTES))
        return {name: zeros_for(one.shape, one.dtype.kind == "f") for name, one in tensors.items()}

    def update(self, cid: str, like: Tensors) -> Tensors:
        return self.claimed_update(cid, like)[0]

    def claimed_update(self, cid: str, like: Tensors) -> tuple[Tensors, UpdateClaims]:
        return update_from_bytes(self._fetch(cid, size_limit(like)), like)

    def activations(self, cid: str) -> bytes:
        """Unparsed, since only the model can say whether they make sense."""
        return self._fetch(cid, MAX_ACTIVATIONS_BYTES)

    def _fetch(self, cid: str, max_bytes: int) -> bytes:
        return self._source.fetch(cid, max_bytes, self._seconds_for(max_bytes))

    def _seconds_for(self, size: int) -> float:
        return min(self._patience, _SEARCH_SECONDS + size / _SLOWEST_BYTES_PER_SECOND)


class Store(Reader):
    """With `keep`, all that is fetched is also pinned, so that others can still get it later."""

    def __init__(self, ipfs: Kubo, keep: bool = False, patience: float = _MOST_SECONDS) -> None:
        super().__init__(ipfs, patience)
        self.ipfs = ipfs
        self._keep = keep

    def publish(self, content: Document | bytes) -> str:
        return self.ipfs.add(content if isinstance(content, bytes) else content.to_bytes())

    def _fetch(self, cid: str, max_bytes: int) -> bytes:
        content = super()._fetch(cid, max_bytes)
        if self._keep:
            self.ipfs.pin(cid, self._seconds_for(max_bytes))
        return content
