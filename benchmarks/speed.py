"""How fast are coalitions measured, and what do the chain and the checks add to a round?

Needs --data with mnist_10k.npz and cifar10_train_1.npz.
"""

from benchmarks.coalitions import coalition_speeds
from benchmarks.harness import arguments, report
from benchmarks.overhead import chain_over_simulate, round_over_flower

PARTS = [coalition_speeds, chain_over_simulate, round_over_flower]


def main():
    options, figures = arguments(__doc__), {}
    for part in PARTS:
        figures |= part(options)
    report(figures)


if __name__ == "__main__":
    main()
