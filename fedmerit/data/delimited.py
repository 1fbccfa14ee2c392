"""CSV and TSV, as people and spreadsheets save them."""

import csv
import gzip
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.data.table import MAX_BYTES, MAX_COLUMNS, Table, quoted
from fedmerit.documents.schema import name_key
from fedmerit.errors import InputError

log = logging.getLogger(__name__)

MAX_LINES = 20_000_000
MAX_CELLS = 250_000_000
MAX_LINE_LENGTH = 2**22

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_BATCH_CELLS = 2**15
_CONTENT = re.compile(r"[^\s-]")  # dashes alone are a rule under the header
_TOTALS = re.compile(r"(grand )?(totals?|sum):?")
_SAVE_AS_CSV = 'Save the table as "CSV UTF-8".'


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read_delimited(path: Path, expected: Sequence[str], *, gzipped: bool) -> Table:
    opener: Callable[..., IO[str]] = gzip.open if gzipped else open
    with opener(path, "rt", encoding="utf-8-sig") as text:
        line_count = _count_lines(path, text)
        text.seek(0)
        header = _find_header(path, list(islice(text, _HEADER_WITHIN_LINES)), expected)
        width = len(header.names)
        if width > MAX_COLUMNS or width * line_count > MAX_CELLS:
            raise InputError(
                f"{path} has {width:,} columns and {line_count:,} lines. The limits are "
                f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; use a part of it."
            )
        cells, lines = _read_body(path, text, header, line_count)
    if not len(lines):
        raise InputError(f"{path} has a header (line {header.line}) and no rows. Add the rows.")
    if _ends_in_totals(cells):
        log.warning("%s: left out line %d, which is a row of totals", path, lines[-1])
        cells, lines = cells[:-1], lines[:-1]
    return Table(path, header.names, list(cells.T), lines, "line", header.separator)


def _count_lines(path: Path, text: IO[str]) -> int:
    """A quick pass that keeps nothing, so that a binary file or a gzip bomb costs little."""
    size = lines = line_length = 0
    try:
        for block in iter(partial(text.read, 2**16), ""):
            if "\0" in block:
                line = lines + block.count("\n", 0, block.index("\0")) + 1
                raise InputError(f"{path} is not text: line {line} has a NUL byte. {_SAVE_AS_CSV}")
            size += len(block)
            lines += block.count("\n")
            line_length = len(block) - block.rfind("\n") if "\n" in block else line_length + 2**16
            if size > MAX_BYTES or lines > MAX_LINES or line_length > MAX_LINE_LENGTH:
                raise InputError(
                    f"{path} is too large. The limits are {MAX_BYTES:,} characters unpacked, "
                    f"{MAX_LINES:,} lines and {MAX_LINE_LENGTH:,} characters a line; "
                    "use a part of it."
                )
    except UnicodeDecodeError as error:
        near = bytes(error.object[max(error.start - 10, 0) : error.end + 10])
        raise InputError(f"{path} is not UTF-8 text (near {near!r}). {_SAVE_AS_CSV}") from None
    return lines + 1


def _find_header(path: Path, lines: list[str], expected: Sequence[str]) -> _Header:
    """The line and separator that give the most expected names, and then the most names."""
    keys = set(map(name_key, expected))

    def merit(header: _Header) -> tuple[int, int, int]:
        # The first name is not counted: above an index column it is empty.
        named = sum(map(bool, header.names[1:]))
        return len(keys.intersection(map(name_key, header.names))), named, -header.line

    if not (best := max(_possible_headers(lines), key=merit, default=None)):
        raise InputError(
            f"{path} is empty: there is no header in its first {_HEADER_WITHIN_LINES} lines. "
            "It needs a line of column names, and rows below it."
        )
    return best


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    for separator in _SEPARATORS:
        for start in range(len(lines)):
            with suppress(csv.Error):  # under a wrong separator, one field can be the whole line
                row = next(csv.reader(lines[start:], delimiter=separator, skipinitialspace=True))
                names = [name.strip() for name in row[: MAX_COLUMNS + 1]]
                while names and not names[-1]:
                    names.pop()
                if names:
                    yield _Header(start + 1, separator, names)


class _QuoteError(InputError):
    pass


class _WidthError(InputError):
    pass


def _read_body(
    path: Path, text: IO[str], header: _Header, line_count: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    shape = (line_count, len(header.names))
    try:
        return _collect(_rows(path, text, header, quotes=True), shape)
    except (_QuoteError, _WidthError) as error:
        # A lone name shows no separator, so the commas below it may be those of sentences.
        if len(header.names) == 1 and header.separator != "\t":
            return _read_body(path, text, replace(header, separator="\t"), line_count)
        # Spreadsheets quote TSV as they do CSV. To other programs a quote is just a character.
        if header.separator != "\t" or isinstance(error, _WidthError):
            raise
        return _collect(_rows(path, text, header, quotes=False), shape)


def _rows(
    path: Path, text: IO[str], header: _Header, *, quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header that is not blank, with the line on which it starts."""
    text.seek(0)
    reader = csv.reader(
        islice(text, header.line - 1, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    width, line = len(header.names), header.line
    gap = last = 0
    try:
        header_row = next(reader)
        line = header.line + reader.line_num
        for row in reader:
            spans_lines = header.line + reader.line_num > line + 1
            if spans_lines and header.separator == "\t" and _holds_two_rows(row, width):
                raise csv.Error("two stray quotes enclose whole rows")
            if not any(map(_CONTENT.search, row)):
                if len(row) == width and not gap:
                    gap = line
            elif row != header_row:  # files that were joined repeat it
                last = line
                if len(row) != width:
                    _check_width(path, line, row, header)
                    del row[width:]
                yield line, row
            line = header.line + reader.line_num
    except csv.Error as error:
        raise _QuoteError(
            f"{path}, line {line}: a quote is misplaced or never closed, or a cell is too long "
            f"({error}). Mend that line."
        ) from None
    if 0 < gap < last:  # predictions will not line up with the spreadsheet's rows
        log.warning("%s: skipped rows with no values, the first on line %d", path, gap)


def _holds_two_rows(row: list[str], width: int) -> bool:
    return width > 1 and "\t".join(row).count("\t") >= 2 * (width - 1)


def _check_width(path: Path, line: int, row: list[str], header: _Header) -> None:
    width = len(header.names)
    if len(row) < width or any(map(str.strip, row[width:])):
        raise _WidthError(
            f"{path}, line {line} ({quoted(header.separator.join(row))}) has {len(row):,} "
            f"field(s), and the header on line {header.line} has {width:,}. Mend or delete the "
            f"line; a value that contains {header.separator!r} needs quotes."
        )


def _collect(
    rows: Iterable[tuple[int, list[str]]], most: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Pack rows into NumPy's strings, which take a quarter of the memory of Python's."""
    cells = np.empty(most, np.dtypes.StringDType(), order="F")
    lines = np.empty(len(cells), np.int64)
    rows, count = iter(rows), 0
    while batch := list(islice(rows, _BATCH_CELLS // most[1] + 1)):
        end = count + len(batch)
        lines[count:end], cells[count:end] = zip(*batch, strict=True)
        count = end
    return cells[:count], lines[:count]


def _ends_in_totals(cells: NDArray[Any]) -> bool:
    """Whether the last row is the word "Total", as no row above has it, and then only figures."""
    (index, first), *rest = ((i, cell) for i, cell in enumerate(cells[-1]) if cell.strip())
    return bool(
        len(cells) > 2
        and _TOTALS.fullmatch(name_key(first))
        and not any(letter.isalpha() for _, cell in rest for letter in cell)
        and (cells[:-1, index] != first).all()
    )
