"""Spreadsheets: .xlsx, .xlsm, .xlsb, .xls and .ods. Formulas count as their saved values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fedmerit.data.grid import HEADER_WITHIN_LINES, Header, Row, chunks_of, find_header
from fedmerit.data.numbers import as_decimal
from fedmerit.data.source import Request, TableSource
from fedmerit.data.table import listed, quoted
from fedmerit.errors import InputError
from fedmerit.formats.schema import name_key
from fedmerit.formats.site_map import setting_line

_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_BLOCK_BYTES = 2**20
_LONGEST_TAG = 2**10
_FILLED_CELL = re.compile(
    rb"""<(?:\w{1,9}:)?c\b[^<>]{1,200}?\br=["']([A-Z]{1,3})(\d{1,7})["'][^<>/]{0,200}>(?!</)"""
)

MAX_WORKBOOK_BYTES = 2**29
"""Unpacked."""
MAX_SHEET_CELLS = 20_000_000
MAX_CELL_LENGTH = 32_767
"""Excel's own."""

_SPARSE_CELLS = 5_000_000
_SEPARATOR = "\t"
"""As in TSV, a number that was typed as text may have either decimal mark."""


@dataclass(frozen=True)
class Extent:
    area: int
    """Of the rectangle round all cells that hold anything."""
    filled: int
    last_row: int
    last_column: str


def extent_of(archive: ZipFile, sheet: str) -> Extent | None:
    """Return how far the sheet reaches. None if it is empty, or the workbook is no .xlsx."""
    if not (part := _part(archive, sheet)):
        return None
    columns: set[bytes] = set()
    rows: list[int] = []
    filled = 0
    with archive.open(part) as file:
        for cells in filter(None, map(_FILLED_CELL.findall, _blocks(file))):
            letters, numbers = map(set, zip(*cells, strict=True))
            columns |= letters
            rows += [min(map(int, numbers)), max(map(int, numbers))]
            filled += len(cells)
    if not filled:
        return None
    first, last = (end(columns, key=_number) for end in (min, max))
    area = (max(rows) - min(rows) + 1) * (_number(last) - _number(first) + 1)
    return Extent(area, filled, max(rows), last.decode())


def _part(archive: ZipFile, sheet: str) -> str | None:
    parts = set(archive.namelist())
    if not {_BOOK, _LINKS} <= parts:
        return None
    links = {link.get("Id"): link.get("Target", "") for link in _elements(archive, _LINKS)}
    for element in _elements(archive, _BOOK):
        if element.tag.endswith("sheet") and element.get("name") == sheet:
            link = next((value for key, value in element.items() if key.endswith("}id")), None)
            part = str(PurePosixPath("/xl", links.get(link, ""))).lstrip("/")
            return part if part in parts else None
    return None


def _elements(archive: ZipFile, part: str) -> Iterator[ElementTree.Element]:
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):
            yield element
            element.clear()


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the sheet's XML in blocks.

    They overlap, so that no tag is cut in all of them. A few cells count twice.
    """
    rest = b""
    while block := file.read(_BLOCK_BYTES):
        yield rest + block
        rest = block[-_LONGEST_TAG:]


def _number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


@dataclass(frozen=True)
class _Candidate:
    name: str
    header: Header


def read_workbook(request: Request) -> TableSource:
    path = request.file
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            chosen = _choose(request, list(_candidates(request, workbook)))
            sheet = _sheet(workbook, chosen.name)
    except PasswordError:
        raise InputError(f"{path} has a password. Save a copy without one.") from None
    except (CalamineError, ParseError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save the table alone, as .xlsx or "
            '"CSV UTF-8".'
        ) from None
    header = chosen.header
    width = len(header.names)
    rows = _rows(request, sheet)
    body = ((line, cells[:width]) for line, cells in rows if line >= header.first_row)
    return TableSource(sheet.height, chunks_of(request, header, body, "row"))


def _candidates(request: Request, workbook: CalamineWorkbook) -> Iterator[_Candidate]:
    sheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if request.site.sheet is None:
        names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    elif not (
        names := [one.name for one in sheets if name_key(one.name) == name_key(request.site.sheet)]
    ):
        raise InputError(
            f"{request.path} has no sheet {quoted(request.site.sheet)}. In the map file, name "
            f"one of {listed([one.name for one in sheets])}."
        )
    for name in names:
        _refuse_stray_cells(request, name)
        top = islice(_rows(request, _sheet(workbook, name)), HEADER_WITHIN_LINES)
        headers = (Header.of(line, _SEPARATOR, cells) for line, cells in top)
        if header := find_header(request, headers):
            yield _Candidate(name, header)


def _sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in an .ods file
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _merges(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    with suppress(MergedCellsNotSupported):
        return sheet.merged_cell_ranges
    return []


def _refuse_stray_cells(request: Request, name: str) -> None:
    if not is_zipfile(request.file):
        return
    with ZipFile(request.file) as archive:
        extent = extent_of(archive, name)
    if extent and extent.area > min(max(_SPARSE_CELLS, 10 * extent.filled), MAX_SHEET_CELLS):
        raise InputError(
            f"{request.path}: the sheet {quoted(name)} reaches to row {extent.last_row:,} and "
            f"column {extent.last_column}, and {extent.filled:,} of its {extent.area:,} cells are "
            f"filled. The limit is {MAX_SHEET_CELLS:,} cells, or {_SPARSE_CELLS:,} if under a "
            "tenth are filled. Delete stray cells far from the table (Ctrl+End finds them), or "
            'save the table alone as "CSV UTF-8".'
        )


def _choose(request: Request, candidates: list[_Candidate]) -> _Candidate:
    def fit(candidate: _Candidate) -> tuple[int, int]:
        # With only the label to look for, a sheet that explains the columns has it too.
        width = 0 if request.columns else len(candidate.header.names)
        return candidate.header.matches(request.names), width

    if not candidates:
        raise InputError(f"{request.path} is empty. It needs a row of column names, and rows.")
    best = max(candidates, key=fit)
    rivals = [one.name for one in candidates if fit(one) == fit(best)]
    if len(rivals) > 1 and fit(best)[0]:
        raise InputError(
            f"{request.path}: the sheets {listed(rivals)} fit equally well. Keep one, or name it "
            f"in a map file (--map): {setting_line('sheet', best.name)}"
        )
    if others := [one.name for one in candidates if one is not best]:
        request.findings.remarks.append(
            f"{request.path}: read the sheet {quoted(best.name)}, and not {listed(others)}"
        )
    return best


def _rows(request: Request, sheet: CalamineSheet) -> Iterator[Row]:
    """Yield rows from the first row and column that hold anything, numbered as the sheet is."""
    if sheet.start is None:
        return
    if sheet.height * sheet.width > MAX_SHEET_CELLS:
        raise InputError(
            f"{request.path}: the sheet {quoted(sheet.name)} spans {sheet.height:,} rows and "
            f"{sheet.width:,} columns, and the limit is {MAX_SHEET_CELLS:,} cells. Delete stray "
            'cells far from the table, or save it as "CSV UTF-8".'
        )
    top, left = sheet.start
    # Cells that are merged downwards show one value for all their rows, and only the first has it.
    merged = {
        (row, column - left): last
        for (row, column), (last, _) in _merges(sheet)
        if last > row and 0 <= column - left < sheet.width
    }
    shown: dict[int, tuple[int, str]] = {}
    for index, values in enumerate(islice(sheet.iter_rows(), top, None), start=top):
        cells = [_text(value, request.verbatim) for value in values]
        if max(map(len, cells)) > MAX_CELL_LENGTH:
            raise InputError(
                f"{request.path}, row {index + 1}: a cell is over the limit of "
                f"{MAX_CELL_LENGTH:,} characters. Shorten it."
            )
        for column in range(len(cells) if merged else 0):
            if last := merged.get((index, column)):
                shown[column] = last, cells[column]
            elif column in shown and index <= shown[column][0]:
                cells[column] = shown[column][1]
        yield index + 1, cells


def _text(value: object, verbatim: bool) -> str:
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)  # the number that the spreadsheet holds
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    if verbatim:
        return f"{value:.0f}" if value.is_integer() else text
    return as_decimal(text)
