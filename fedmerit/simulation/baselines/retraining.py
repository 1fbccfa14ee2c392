"""The CTFL paper's four baselines, for a utility that trains a model for each coalition."""

from itertools import combinations
from math import ceil, log

import numpy as np
from scipy.optimize import LinearConstraint, linprog, minimize

from fedmerit.errors import FedmeritError
from fedmerit.evaluator.shapley import shapley
from fedmerit.simulation.baselines.gtg import Utility
from fedmerit.simulation.baselines.server import Vector

_SLACK = 1e-9


def individual(utility: Utility, players: int, seed: int) -> Vector:
    return np.array([utility(frozenset({player})) for player in range(players)])


def leave_one_out(utility: Utility, players: int, seed: int) -> Vector:
    everyone = frozenset(range(players))
    return np.array([utility(everyone) - utility(everyone - {one}) for one in range(players)])


def sampled_shapley(utility: Utility, players: int, seed: int) -> Vector:
    return np.array(shapley(utility, players, _budget(players), seed, "tmc"))


def least_core(utility: Utility, players: int, seed: int) -> Vector:
    """Of the splits with the least worst deficit, the shortest."""
    nobody = utility(frozenset())
    whole = utility(frozenset(range(players))) - nobody
    if players == 1:
        return np.array([whole])
    coalitions = _sampled_coalitions(players, seed)
    holds = np.array([[player in one for player in range(players)] for one in coalitions], float)
    worth = np.array([utility(one) - nobody for one in coalitions])
    # The unknowns are the players' shares and then the deficit, and any may be negative.
    least = linprog(
        c=[0] * players + [1],
        A_ub=-np.column_stack([holds, np.ones(len(holds))]),
        b_ub=-worth,
        A_eq=[[1] * players + [0]],
        b_eq=[whole],
        bounds=(None, None),
    )
    shortest = minimize(
        lambda shares: (shares @ shares / 2, shares),
        least.x[:-1],
        jac=True,
        method="SLSQP",
        constraints=[
            LinearConstraint(holds, lb=worth - least.x[-1] - _SLACK),
            LinearConstraint(np.ones(players), whole, whole),
        ],
        options={"ftol": 1e-10, "maxiter": 1000},
    )
    if not shortest.success:
        raise FedmeritError(f"The least core was not found: {shortest.message}.")
    return np.asarray(shortest.x)


def _budget(players: int) -> int:
    """The paper's n² log n coalitions."""
    return max(ceil(players**2 * log(players)), 2 * players)


def _sampled_coalitions(players: int, seed: int) -> list[frozenset[int]]:
    """Every single player is among them, or the deficit could fall without end."""
    if 2**players <= _budget(players):
        sizes = range(1, players)
        return [frozenset(one) for size in sizes for one in combinations(range(players), size)]
    generator = np.random.default_rng(seed)
    drawn = dict.fromkeys(frozenset({player}) for player in range(players))
    while len(drawn) < _budget(players) - 2:
        coalition = frozenset(np.flatnonzero(generator.random(players) < 0.5).tolist())
        if 0 < len(coalition) < players:
            drawn[coalition] = None
    return list(drawn)
