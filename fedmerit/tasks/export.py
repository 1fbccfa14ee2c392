"""A task's model as a folder that needs no chain."""

import logging
from pathlib import Path

from fedmerit.chain.task import Task
from fedmerit.documents.export import DESCRIPTION_FILE, ONNX_FILE, WEIGHTS_FILE, ExportedModel
from fedmerit.documents.tensors import Tensors, tensors_to_bytes
from fedmerit.errors import InputError
from fedmerit.examination.desk import Desk
from fedmerit.models.onnx import write_onnx
from fedmerit.store import Store
from fedmerit.tasks.prediction import load_model

log = logging.getLogger(__name__)


def check_export_folder(folder: Path) -> None:
    """Tried before the work, so that none is lost to a bad path."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made a folder: {error.strerror}.") from None


def export_model(task: Task, store: Store, folder: Path) -> ExportedModel:
    """The model of the last final round."""
    status = task.status()
    spec = store.spec(task.terms.spec)
    tensors = store.model(status.round.model, Desk(spec, store).layout)
    description = ExportedModel(
        chain_id=task.chain.id,
        task=task.address,
        finished_rounds=status.finished_rounds,
        model=status.round.model,
        spec=spec,
    )
    if spec.post_processing and not task.post_processing_report():
        method = spec.post_processing.method
        log.warning("This model lacks the spec's %s step: that round is not final.", method)
    write_model(description, tensors, folder)
    return description


def export_onnx(folder: Path, model_file: Path | None) -> Path:
    model = load_model(folder, model_file=model_file)
    write_onnx(model.spec, model.tensors, folder / ONNX_FILE)
    return folder / ONNX_FILE


def write_model(description: ExportedModel, tensors: Tensors, folder: Path) -> None:
    check_export_folder(folder)
    (folder / ONNX_FILE).unlink(missing_ok=True)  # it would hold the weights of before
    (folder / WEIGHTS_FILE).write_bytes(tensors_to_bytes(tensors))
    (folder / DESCRIPTION_FILE).write_bytes(description.model_dump_json(indent=2).encode())
