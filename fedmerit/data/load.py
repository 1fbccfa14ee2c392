"""Encodes a file from the schema alone, so that a row means the same at every member."""

import hashlib
import logging
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.data.files import read_table, reading
from fedmerit.data.images import encode_images
from fedmerit.data.numbers import read_numbers
from fedmerit.data.table import MISSING, Table, distinct, listed, nearest, quoted
from fedmerit.data.target import read_target
from fedmerit.data.text import hash_into
from fedmerit.documents.rows import Rows
from fedmerit.documents.schema import (
    CLIP,
    CategoryColumn,
    NumberColumn,
    Schema,
    TextColumn,
    value_key,
)
from fedmerit.errors import InputError

log = logging.getLogger(__name__)

MAX_ENCODED_VALUES = 2**31

_ABSENT, _UNLISTED = -1, -2
_FAR_SHARE = 0.05
"""More clipped values than this are no longer the tail of a skewed column."""


def load_rows(path: Path, schema: Schema) -> Rows:
    """The rows that have a label."""
    table = _open(path, schema, labelled=True)
    y: NDArray[Any]
    if schema.target:
        y = read_target(table, schema.label, schema.target)
        labelled = ~np.isnan(y)
    else:
        y = _look_up(table.cells(schema.label), schema.classes)
        if (unknown := y == _UNLISTED).any():
            raise _unknown_label(table, schema, unknown)
        labelled = y != _ABSENT
    return Rows(_encode(drop_unlabelled(table, schema.label, labelled), schema), y[labelled])


def load_features(path: Path, schema: Schema) -> NDArray[np.float32]:
    """One encoded row for each row of the file. Labels are not looked at."""
    return _encode(_open(path, schema, labelled=False), schema)


def file_digest(path: Path) -> bytes:
    """The SHA-256 of the file's bytes."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def drop_unlabelled(table: Table, label: str, labelled: NDArray[np.bool_]) -> Table:
    if not labelled.any():
        raise InputError(f"{table.path}: column {quoted(label)} has no labels. Fill them in.")
    if dropped := len(table) - int(labelled.sum()):
        place = table.where(label, int(np.argmin(labelled)))
        log.warning("%s: no label; dropped %d such row(s) of %d", place, dropped, len(table))
    return table.only(labelled)


def _open(path: Path, schema: Schema, *, labelled: bool) -> Table:
    names = [column.name for column in schema.columns]
    table = read_table(path, schema.label, names, labelled=labelled)
    if schema.image and table.images is None:
        raise InputError(f"{path} holds a table, and the task is for images. Use an .npz of them.")
    if not schema.image and table.images is not None:
        raise InputError(f"{path} holds images, and the task is for a table of {listed(names)}.")
    table.require([schema.label, *names] if labelled else names)
    return table


def _look_up(cells: NDArray[Any], values: Sequence[str]) -> NDArray[np.int64]:
    """Each cell's index in `values`. A listed value wins over a sign for missing, such as NA."""
    indexes = dict.fromkeys(MISSING, _ABSENT) | {value_key(v): i for i, v in enumerate(values)}
    codes, texts = distinct(cells)
    return np.array([indexes.get(value_key(text), _UNLISTED) for text in texts], np.int64)[codes]


def _unknown_label(table: Table, schema: Schema, unknown: NDArray[np.bool_]) -> InputError:
    row = int(np.argmax(unknown))
    label = str(table.cells(schema.label)[row]).strip()
    near = nearest(label, schema.classes)
    hint = f"Did you mean {quoted(near)}? " if near else ""
    return InputError(
        f"{table.where(schema.label, row)}: unknown label {quoted(label)}. {hint}The task's "
        f"classes are {listed(schema.classes)}, and {unknown.sum():,} row(s) have another. Correct "
        "the file, or add the label to data.classes before the task is created."
    )


def _encode(table: Table, schema: Schema) -> NDArray[np.float32]:
    features = prod(schema.input_shape)
    if len(table) * features > MAX_ENCODED_VALUES:
        raise InputError(
            f"{table.path}: {len(table):,} rows of {features:,} features are over the limit of "
            f"{MAX_ENCODED_VALUES:,} values. Use fewer rows, columns or categories, or a "
            "smaller width for text."
        )
    if table.images is not None:
        return encode_images(table.path, table.images, schema)
    x = np.zeros((len(table), features), np.float32)
    start = 0
    for column in schema.columns:
        if isinstance(column, NumberColumn):
            x[:, start] = _standardised(table, column)
        elif isinstance(column, TextColumn):
            _hash_words(table, column, x[:, start : start + column.width])
        else:
            indexes = _categories(table, column)
            rows = np.flatnonzero(indexes >= 0)
            x[rows, start + indexes[rows]] = 1
        start += column.width
    return x


def _standardised(table: Table, column: NumberColumn) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        values: NDArray[np.float64] = read_numbers(table, column.name) - column.mean
        values /= column.scale
    if np.isnan(values).all():
        log.warning("%s: column %s has no values", table.path, quoted(column.name))
    elif (far := np.abs(values) > CLIP).mean() > _FAR_SHARE or np.isinf(values).any():
        log.warning(
            "%s: far outside the validation set's range, in %d row(s) of %d; check the unit",
            table.where(column.name, int(np.argmax(far))),
            far.sum(),
            len(table),
        )
    values[np.isnan(values)] = 0
    return values.clip(-CLIP, CLIP, out=values)


def _hash_words(table: Table, column: TextColumn, out: NDArray[np.float32]) -> None:
    hash_into(out, table.cells(column.name))
    if not out.any():
        log.warning("%s: column %s has no words", table.path, quoted(column.name))


def _categories(table: Table, column: CategoryColumn) -> NDArray[np.int64]:
    cells = table.cells(column.name)
    indexes = _look_up(cells, column.categories)
    if (unlisted := indexes == _UNLISTED).any():
        log.warning(
            "%s: %d row(s) of %d have a category that the task does not list, and count as "
            "missing: %s",
            table.where(column.name, int(np.argmax(unlisted))),
            unlisted.sum(),
            len(table),
            listed(distinct(cells[unlisted])[1], 5),
        )
    elif (indexes == _ABSENT).all():
        log.warning("%s: column %s has no values", table.path, quoted(column.name))
    return indexes
