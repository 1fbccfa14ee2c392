"""Deal the SMS Spam Collection out to a validation set, five members and a held-out file."""

import argparse
import random
from pathlib import Path

HEADER = b"label\ttext"
SIZES = {"validation": 391} | {f"party{number}": 703 for number in range(5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=argparse.FileType("rb"), help="SMSSpamCollection")
    with parser.parse_args().collection as file:
        # A repeated message could land both at a member and among the held-out rows.
        lines = sorted(set(file.read().splitlines()) - {HEADER, b""})
    if len(lines) <= sum(SIZES.values()):
        parser.error(
            f"the file has only {len(lines)} different lines; name the unpacked collection"
        )
    random.Random(0).shuffle(lines)
    folder = Path(__file__).parent / "data"
    folder.mkdir(exist_ok=True)
    for name, size in (SIZES | {"held_out": len(lines)}).items():
        part, lines = lines[:size], lines[size:]
        (folder / f"{name}.tsv").write_bytes(b"\n".join([HEADER, *part, b""]))
        print(f"{name}.tsv: {len(part)} rows")


if __name__ == "__main__":
    main()
