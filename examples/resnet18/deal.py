"""Deal images out to a validation set, three members of different sizes and a held-out file."""

import argparse
from pathlib import Path

import numpy as np

SIZES = {"validation": 200, "small": 100, "medium": 300, "large": 600, "held_out": 300}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="an .npz of CIFAR-10, with x and y")
    with np.load(parser.parse_args().images) as arrays:
        x, y = arrays["x"], arrays["y"]
    if len(y) < sum(SIZES.values()):
        parser.error(f"the file has {len(y)} images, and {sum(SIZES.values())} are needed")
    order = np.random.default_rng(0).permutation(len(y))
    folder = Path(__file__).parent / "data"
    folder.mkdir(exist_ok=True)
    for name, size in SIZES.items():
        part, order = order[:size], order[size:]
        np.savez(folder / f"{name}.npz", x=x[part], y=y[part])
        print(f"{name}.npz: {size} images")


if __name__ == "__main__":
    main()
