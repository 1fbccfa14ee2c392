"""What the demo's data sets have in common."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class DemoFiles:
    label: str
    validation: Path
    held_out: Path
    members: tuple[Path, ...]
    """Each file's stem is its member's name."""
