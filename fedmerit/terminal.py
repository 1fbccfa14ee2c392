"""Text for a terminal. Names and reasons come from other people, and must stay text."""

import logging
import sys


def printable(text: str) -> str:
    """Control characters, which could move the cursor or fake a line, are spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _Formatter(logging.Formatter):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        level = "Warning: " if record.levelno >= logging.WARNING else ""
        return printable(self._prefix + level + record.getMessage())


def log_to_stderr(level: int, prefix: str = "") -> None:
    """Only our own messages: libraries' logs can hold an endpoint's key."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(prefix))
    logger = logging.getLogger("fedmerit")
    logger.handlers = [handler]
    logger.setLevel(level)
