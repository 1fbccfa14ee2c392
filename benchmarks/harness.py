"""What every benchmark shares: its flags, and one JSON object as its last line."""

import argparse
import json
from pathlib import Path


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, metavar="DIR", help="public data sets; see the docs")
    parser.add_argument("--full", action="store_true", help="also run what takes over 25 minutes")
    return parser.parse_args()


def report(figures):
    print(json.dumps(figures))
