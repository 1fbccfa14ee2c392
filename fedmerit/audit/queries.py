"""Runs other people's SQL, which can neither write, attach, nor run for ever."""

import sqlite3
import time
from dataclasses import dataclass
from typing import Any

from fedmerit.audit.database import MAX_CELL, Database

MAX_SECONDS = 10.0
MAX_ROWS = 100
_MAX_HEAP_BYTES = 2**31
_STEPS_BETWEEN_LOOKS = 1000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


class QueryError(Exception):
    pass


@dataclass(frozen=True)
class Answer:
    rows: list[dict[str, Any]]
    """At most `MAX_ROWS`."""
    tables: frozenset[str]


def ask(database: Database, query: str, seconds: float = MAX_SECONDS) -> Answer:
    connection, tables = database.connection, set()

    def authorise(action: int, table: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ and table:
            tables.add(table.lower())
            return sqlite3.SQLITE_OK
        return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

    # Sorting spills into memory, not onto the disk, and that memory is capped.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute(f"PRAGMA hard_heap_limit = {_MAX_HEAP_BYTES}")
    # One step on a long text cannot be interrupted, so texts and patterns are kept short.
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10 * MAX_CELL)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 500)
    deadline = time.monotonic() + seconds
    connection.set_authorizer(authorise)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
    try:
        cursor = connection.execute(query)
        if cursor.description is None:
            raise QueryError("it is not a SELECT")
        names = [column[0].lower() for column in cursor.description]
        rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchmany(MAX_ROWS)]
        cursor.close()
    except (sqlite3.Error, ValueError, MemoryError) as error:
        raise QueryError(_reason(error, seconds)) from None
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
    return Answer(rows, frozenset(tables))


def _reason(error: Exception, seconds: float) -> str:
    if isinstance(error, MemoryError):
        return "it takes too much memory"
    name = getattr(error, "sqlite_errorname", "")
    if name == "SQLITE_INTERRUPT":
        return f"it did not finish in {seconds:g} s"
    return "it may only read the tables" if name == "SQLITE_AUTH" else str(error)
