"""The scoring rules that a spec can name."""

from fedmerit.evaluator.merit import MERIT
from fedmerit.evaluator.paper import PAPER

RULES = {"merit": MERIT, "paper": PAPER}
