"""The demo's data: scikit-learn's handwritten digits, dealt out to six members."""

from pathlib import Path

import numpy as np

from fedmerit.data.demo_files import DemoFiles

_LABEL = "digit"
_EQUAL_MEMBERS = ("north", "south", "east", "west", "shuffled")
_SMALL_PARTS = {"validation": 250, "held_out": 300, "tiny": 22}


def write_digits(folder: Path, seed: int = 0) -> DemoFiles:
    """No image is in two files, and every file has the digits in about equal numbers."""
    from sklearn.datasets import load_digits  # takes a second, and only the demo needs it

    digits = load_digits()
    rows = np.column_stack([digits.data, digits.target]).astype(np.int64)
    random = np.random.default_rng(seed)
    rows = random.permutation(rows)
    # Spread each digit evenly over the list, so that every stretch of it is stratified.
    position = np.empty(len(rows))
    for digit in digits.target_names:
        mine = rows[:, -1] == digit
        position[mine] = (np.arange(mine.sum()) + 0.5) / mine.sum()
    rows = rows[np.argsort(position, kind="stable")]

    share = (len(rows) - sum(_SMALL_PARTS.values())) // len(_EQUAL_MEMBERS)
    sizes = _SMALL_PARTS | dict.fromkeys(_EQUAL_MEMBERS, share)
    header = ",".join([*digits.feature_names, _LABEL])
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.csv" for name in sizes}
    for name, size in sizes.items():
        part, rows = random.permutation(rows[:size]), rows[size:]
        if name == "shuffled":
            part[:, -1] = random.permutation(part[:, -1])
        np.savetxt(paths[name], part, fmt="%d", delimiter=",", header=header, comments="")
    members = tuple(paths[name] for name in ("north", "south", "east", "west", "tiny", "shuffled"))
    return DemoFiles(_LABEL, paths["validation"], paths["held_out"], members)
