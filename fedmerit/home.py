"""Where local state lives, and how it is written."""

import os
import tempfile
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder for keys, node state and the devnet."""
    return Path(os.environ.get("FEDMERIT_HOME") or platformdirs.user_data_dir("fedmerit")).resolve()


def write_private(path: Path, content: bytes, replace: bool = True) -> None:
    """Only the user can read the file, and a crash leaves all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder) / path.name
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
