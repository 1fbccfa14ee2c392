"""`task init`: a task file that works unedited, from a validation set."""

import os
from pathlib import Path

from fedmerit.data.infer import infer_schema
from fedmerit.data.load import load_rows
from fedmerit.documents.spec import RULE_MODEL, TaskFile
from fedmerit.documents.task_file import render_task_file
from fedmerit.documents.terms import Rounds
from fedmerit.errors import InputError
from fedmerit.trainer.defaults import suggest


def draft_task(
    validation: Path,
    label: str,
    kind: str | None,
    folder: Path,
    test: Path | None = None,
    regression: bool | None = None,
) -> TaskFile:
    """For a task file that will lie in `folder`."""
    if test and kind != RULE_MODEL:
        raise InputError(f"Only CTFL uses a test set. Add --model {RULE_MODEL}, or drop --test.")
    schema = infer_schema(validation, label, reads_text=kind != RULE_MODEL, regression=regression)
    if schema.target and kind == RULE_MODEL:
        raise InputError(
            f"The rule model predicts classes, and {schema.label!r} is a number. Use --model "
            "linear or mlp, or --classification."
        )
    model, training, scoring, rounds = suggest(schema, len(load_rows(validation, schema)), kind)
    if test:
        load_rows(test, schema)  # it must fit, but nothing in the spec may depend on it
    task = TaskFile(
        name=f"Predict {schema.label}"[:200],
        validation=_relative(validation, folder),
        test=_relative(test, folder) if test else None,
        model=model,
        training=training,
        scoring=scoring,
        rounds=Rounds(count=rounds),
        data=schema,
    )
    from fedmerit.models import check_model  # loads torch, which a mistyped label need not wait for

    check_model(task)
    return task


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()


def write_task_file(task: TaskFile, path: Path, overwrite: bool) -> None:
    text = render_task_file(task).encode()
    if not overwrite and path.is_file() and path.read_bytes() != text:
        raise InputError(f"{path} exists and may hold your edits. Pass --force to replace it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
