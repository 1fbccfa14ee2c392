"""Runs in the peers' environment. Reads full tables as JSON, and writes each peer's estimates."""

import json
import sys
from functools import partial

import numpy as np
import shapiq
from pydvl.utils.status import Status
from pydvl.valuation import TMCShapleyValuation
from pydvl.valuation.games import DummyGameDataset
from pydvl.valuation.stopping import StoppingCriterion
from pydvl.valuation.utility.base import UtilityBase

job = json.load(sys.stdin)
PLAYERS, BUDGET = job["players"], job["budget"]
EVERY_SIZE = {"sampling_weights": np.ones(PLAYERS + 1)}
# Its estimators of Shapley values, but for the two SPEX ones, which are for far more players.
SHAPIQ = {
    "KernelSHAP": shapiq.KernelSHAP,
    "KernelSHAP, paired": partial(shapiq.KernelSHAP, pairing_trick=True),
    "KernelSHAP, paired, even sizes": partial(shapiq.KernelSHAP, pairing_trick=True, **EVERY_SIZE),
    "kADD-SHAP": shapiq.kADDSHAP,
    "kADD-SHAP, paired": partial(shapiq.kADDSHAP, pairing_trick=True),
    "UnbiasedKernelSHAP, paired": partial(shapiq.UnbiasedKernelSHAP, pairing_trick=True),
    "SVARM, paired": partial(shapiq.SVARM, pairing_trick=True),
    "permutations": shapiq.PermutationSamplingSV,
    "stratified": shapiq.StratifiedSamplingSV,
    "Owen": shapiq.OwenSamplingSV,
}


def by_shapiq(kind, table, seed):
    def game(coalitions):
        return table[np.atleast_2d(coalitions) @ (1 << np.arange(PLAYERS))]

    values = kind(PLAYERS, random_state=seed).approximate(BUDGET, game)
    return [float(values[player,]) for player in range(PLAYERS)]


def by_pydvl(table, seed):
    """It stops after the order in which it passes the budget, so it gets a little more."""
    seen = set()

    class Lookup(UtilityBase):
        def __call__(self, sample):
            coalition = sum(1 << int(one) for one in sample.subset) if sample else 0
            seen.add(coalition)
            return table[coalition]

    class Spent(StoppingCriterion):
        def _check(self, result):
            # Orders that are cut short may never use the budget up.
            done = len(seen) >= BUDGET or result.counts.min() >= BUDGET
            return Status.Converged if done else Status.Pending

    valuation = TMCShapleyValuation(Lookup(), is_done=Spent(), seed=seed)
    result = valuation.fit(DummyGameDataset(PLAYERS)).result
    return result.values[np.argsort(result.indices)].tolist()


peers = {f"shapiq {name}": partial(by_shapiq, kind) for name, kind in SHAPIQ.items()}
peers["pyDVL TMC"] = by_pydvl
estimates = [
    {name: [peer(table, seed) for seed in range(job["seeds"])] for name, peer in peers.items()}
    for table in np.array(job["tables"])
]
json.dump(estimates, sys.stdout)
