"""The rule model's demo data: every way that a game of tic-tac-toe can end, and whether x won."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedmerit.data.demo_files import DemoFiles

LABEL = "result"
SQUARES = (
    *("top_left", "top", "top_right"),
    *("left", "centre", "right"),
    *("bottom_left", "bottom", "bottom_right"),
)

_WIN, _NO_WIN = "x wins", "x does not win"
_BLANK = "blank"
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_PARTS = {
    "validation": (98, 52),
    "held_out": (98, 52),
    "north": (105, 25),
    "south": (50, 65),
    "east": (95, 35),
    "west": (60, 50),
    "island": (70, 23),
    "flipped": (50, 30),
}
"""How many of the 626 wins and the 332 other endings each file gets."""
_FLIPPED_SHARE = 0.4

_Board = tuple[str, ...]


def end_positions() -> NDArray[np.str_]:
    """958 rows of nine squares and the label, with x moving first."""
    ended: set[_Board] = set()
    boards: set[_Board] = {(_BLANK,) * 9}
    for player in "xoxoxoxox":
        boards = {
            (*board[:square], player, *board[square + 1 :])
            for board in boards
            for square in range(9)
            if board[square] == _BLANK
        }
        ended |= {board for board in boards if _has_line(board, player) or _BLANK not in board}
        boards -= ended
    return np.array([(*one, _WIN if _has_line(one, "x") else _NO_WIN) for one in sorted(ended)])


def write_tic_tac_toe(folder: Path, seed: int = 0) -> DemoFiles:
    """No position is in two files. The members differ in how often x wins."""
    random = np.random.default_rng(seed)
    rows = random.permutation(end_positions())
    wins, others = rows[rows[:, -1] == _WIN], rows[rows[:, -1] != _WIN]
    header = ",".join([*SQUARES, LABEL])
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.csv" for name in _PARTS}
    for name, (win_count, other_count) in _PARTS.items():
        part = random.permutation(np.concatenate([wins[:win_count], others[:other_count]]))
        wins, others = wins[win_count:], others[other_count:]
        if name == "flipped":
            wrong = random.choice(len(part), round(_FLIPPED_SHARE * len(part)), replace=False)
            part[wrong, -1] = np.where(part[wrong, -1] == _WIN, _NO_WIN, _WIN)
        np.savetxt(paths[name], part, fmt="%s", delimiter=",", header=header, comments="")
    validation, held_out, *members = paths.values()
    return DemoFiles(LABEL, validation, held_out, tuple(members))


def _has_line(board: _Board, player: str) -> bool:
    return any(all(board[square] == player for square in line) for line in _LINES)
