"""An audit's files."""

from pathlib import Path

from fedmerit.audit.auditing import Options, audit_task
from fedmerit.audit.page import render
from fedmerit.chain.task import Task
from fedmerit.documents.export import BUNDLE_FILE, FACTSHEET_FILE
from fedmerit.documents.factsheet import FactSheet
from fedmerit.ipfs.kubo import Kubo
from fedmerit.store import Unlock


def save_page(sheet: FactSheet, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(render(sheet).encode())


def save_record(task: Task, ipfs: Kubo, folder: Path, unlock: Unlock) -> FactSheet:
    """A bundle and its FactSheet, so that the task can be checked when its chain is gone."""
    sheet = audit_task(task, ipfs, Options(unlock=unlock), folder / BUNDLE_FILE)
    save_page(sheet, folder / FACTSHEET_FILE)
    return sheet
