"""`demo`: six members with handwritten digits, one with shuffled labels and one with few rows."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from fedmerit.data.digits import write_digits
from fedmerit.documents.task_file import revised
from fedmerit.federation.running import run_federation
from fedmerit.tasks.drafting import draft_task
from fedmerit.tasks.prediction import TrainedModel

log = logging.getLogger(__name__)


def run_demo(kind: str | None, rounds: int | None, out: Path | None) -> dict[str, Any]:
    """The summary of `run`, with the accuracy on rows that no member and no judge has seen."""
    with tempfile.TemporaryDirectory(prefix="fedmerit-demo-") as name:
        folder = Path(name)
        files = write_digits(folder)
        log.info("Six members hold handwritten digits: `tiny` few, `shuffled` with wrong labels.")
        plan = draft_task(files.validation, files.label, kind, folder)
        if rounds:
            plan = revised(plan, {"rounds.count": rounds})
        out = out or folder / "model"
        summary = run_federation(plan, folder, files.members, out).summary
        return summary | {"accuracy": TrainedModel.load(out).accuracy(files.held_out)}
