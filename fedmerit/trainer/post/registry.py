"""The post-processing methods that a spec can name."""

from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.trainer.post.fine_tuning import FineTuning
from fedmerit.trainer.post.method import Method
from fedmerit.trainer.post.noise import GaussianNoise
from fedmerit.trainer.post.thresholds import DemographicParity, EqualOpportunity

METHODS: dict[str, type[Method]] = {
    "gaussian_noise": GaussianNoise,
    "fine_tuning": FineTuning,
    "demographic_parity": DemographicParity,
    "equal_opportunity": EqualOpportunity,
}


def method_of(plan: Plan, validation: Rows, tuning: Rows | None = None) -> Method:
    assert plan.post_processing
    return METHODS[plan.post_processing.method](plan, plan.post_processing, validation, tuning)
