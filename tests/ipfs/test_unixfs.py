import random

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmerit.ipfs.unixfs import ADD_PARAMETERS, CHUNK_BYTES, MAX_LINKS, cid_of, read_root

FULL_BRANCH = MAX_LINKS * CHUNK_BYTES


@pytest.mark.parametrize(
    "size",
    [0, 1, 127, 128, CHUNK_BYTES, CHUNK_BYTES + 1, FULL_BRANCH, FULL_BRANCH + 1],
)
def test_the_local_cid_is_kubos(endpoints, size):
    content = random.Random(size).randbytes(size)
    reply = httpx.post(
        f"{endpoints.ipfs}/api/v0/add",
        params=ADD_PARAMETERS | {"only-hash": "true", "pin": "false"},
        files={"file": content},
        trust_env=False,
        timeout=60,
    )
    assert cid_of(content) == reply.json()["Hash"]


@given(st.binary(max_size=40))
def test_any_bytes_as_a_root_are_refused_or_read_from_the_block(message):
    for block in (message, bytes([0x0A, len(message) + 2, 0x08, 0x02]) + message):
        root = read_root(block)
        assert root is None or root.chunk in block
