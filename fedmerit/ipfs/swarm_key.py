"""The key of a private swarm. Without it, a daemon cannot even connect to the swarm's peers."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fedmerit.errors import InputError
from fedmerit.home import write_private

_FILE = re.compile(rb"/key/swarm/psk/1\.0\.0/\s+/base16/\s+([0-9a-fA-F]{64})\s*")
_MOST_BYTES = 1024


@dataclass(frozen=True)
class SwarmKey:
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as file:
            match = _FILE.fullmatch(file.read(_MOST_BYTES))
        if match is None:
            raise InputError(
                f"{path} is not a swarm key. Name the file that `fedmerit ipfs swarm-key` wrote."
            )
        return cls(bytes.fromhex(match[1].decode()))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"fedmerit swarm " + self.secret).hexdigest()

    def write(self, path: Path, replace: bool = True) -> None:
        content = f"/key/swarm/psk/1.0.0/\n/base16/\n{self.secret.hex()}\n"
        write_private(path, content.encode(), replace)
