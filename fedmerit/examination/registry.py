"""Which examination each kind of round gets."""

from typing import Any

from fedmerit.chain.types import Kind
from fedmerit.examination.base import Examination
from fedmerit.examination.case import Case
from fedmerit.examination.closing import ClosingExamination
from fedmerit.examination.desk import Desk
from fedmerit.examination.post_processing import PostExamination
from fedmerit.examination.training import TrainingExamination

EXAMINATIONS: dict[Kind, type[Examination[Any]]] = {
    Kind.TRAINING: TrainingExamination,
    Kind.CLOSING: ClosingExamination,
    Kind.POST_PROCESSING: PostExamination,
}


def examine(desk: Desk, case: Case) -> Examination[Any]:
    return EXAMINATIONS[case.kind](desk, case)
