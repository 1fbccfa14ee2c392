"""Where local state lives."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder for keys, node state and the devnet: `FEDMERIT_HOME`, or the user's data folder."""
    return Path(os.environ.get("FEDMERIT_HOME") or platformdirs.user_data_dir("fedmerit")).resolve()
