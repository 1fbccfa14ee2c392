"""Opens a user's file with the reader for its format."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from fedmerit.data.delimited import read_delimited
from fedmerit.data.npz import read_npz
from fedmerit.data.table import Table
from fedmerit.errors import InputError

_ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"


def read_table(path: Path, label: str, columns: Sequence[str], *, labelled: bool) -> Table:
    """`label` and `columns` are the names to look for. The file may turn out to lack them."""
    with reading(path):
        with path.open("rb") as file:
            start = file.read(len(_ZIP))
        if start == _ZIP:
            return read_npz(path, label if labelled else None, columns)
        return read_delimited(path, [label, *columns], gzipped=start.startswith(_GZIP))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever keeps the file's bytes from us into an `InputError`."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a CSV, TSV or .npz file.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save the rows to a file first.")
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
