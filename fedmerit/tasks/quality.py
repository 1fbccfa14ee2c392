"""How good a task's latest model is, by its judges' report."""

from fedmerit.chain.task import Task
from fedmerit.documents.post_report import PostReport
from fedmerit.documents.report import Report
from fedmerit.store import Reader


def latest_measures(task: Task, store: Reader) -> dict[str, float]:
    """On the validation set. Empty until a round is final."""
    if cid := task.post_processing_report():
        return store.document(PostReport, cid).after
    cid = task.status().round.last_report
    return store.document(Report, cid).measures if cid else {}
