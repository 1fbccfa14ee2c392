"""Projects to measure against get environments of their own, as their pins clash with ours."""

import subprocess
import sys
import venv
from hashlib import sha256
from pathlib import Path

ENVIRONMENTS = Path(__file__).parents[1] / ".peers"


def python_with(*requirements):
    """The path of a Python that has these packages. The first call installs them."""
    folder = ENVIRONMENTS / sha256(repr((sys.version, requirements)).encode()).hexdigest()[:12]
    python, finished = folder / "bin" / "python", folder / "finished"
    if not finished.exists():
        print("Installing", *requirements, file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
        subprocess.run([*pip, *requirements], stdout=sys.stderr, check=True)
        finished.touch()
    return python
