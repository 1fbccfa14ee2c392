"""Asks the tables. Other people's SQL can neither write, attach, nor run for ever."""

import json
import signal
import subprocess
import sys
from typing import Any, NamedTuple

from fedmerit.audit import sandbox
from fedmerit.audit.database import Database

MAX_SECONDS = 10.0


class QueryError(Exception):
    pass


class Answer(NamedTuple):
    rows: list[dict[str, Any]]
    tables: list[str]


def ask_own(database: Database, query: str) -> Answer:
    """With no limit of time, so that a built-in verdict does not depend on the machine."""
    return Answer(*sandbox.select(database.connection, query))


def ask(database: Database, query: str, seconds: float = MAX_SECONDS) -> Answer:
    request = json.dumps([query, seconds]).encode() + b"\n" + database.connection.serialize()
    command = [sys.executable, "-I", "-S", sandbox.__file__]
    ran = subprocess.run(command, input=request, capture_output=True)
    if ran.returncode == -signal.SIGALRM:
        raise QueryError(f"it did not finish in {seconds:g} s")
    if ran.returncode:
        raise QueryError(f"its process ended with code {ran.returncode}")
    reply = json.loads(ran.stdout)
    if isinstance(reply, str):
        raise QueryError(reply)
    return Answer(*reply)
