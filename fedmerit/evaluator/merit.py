"""The default rule: Shapley values of validation loss, over clipped updates that weigh 1/K."""

from itertools import accumulate

from fedmerit.documents.learning import Scoring
from fedmerit.documents.report import SCORE_ONE
from fedmerit.evaluator.clipping import clip_to_median
from fedmerit.evaluator.rule import Mix, Outcome, Rule, Table
from fedmerit.evaluator.shapley import estimate


def _decide(table: Table, trainers: int, scoring: Scoring, seed: bytes) -> Outcome:
    plain = estimate(
        lambda coalition: table(Mix("plain", coalition)), trainers, scoring.evaluations, seed
    )
    best_first = sorted(range(trainers), key=lambda trainer: -plain.values[trainer])
    leaders = accumulate(1 << trainer for trainer in best_first)
    # The starting model competes too and wins ties, so a round of bad updates does no harm.
    candidates = [Mix("plain", 0), *(Mix("average", coalition) for coalition in leaders)]
    best = max(candidates, key=table)
    if scoring.slack:
        good_enough = table(best) - round(scoring.slack * SCORE_ONE)
        best = next(mix for mix in reversed(candidates) if table(mix) >= good_enough)
    values = [round(value) for value in plain.values]
    # While the model stays, every round replays the same game. Counting each would wear honest
    # totals down to nothing, and pay others again and again for a gain that was never kept.
    scores = values if best.coalition else [0] * trainers
    return Outcome(values, scores, plain.method, best)


MERIT = Rule(metric="loss", clip=clip_to_median, decide=_decide)
