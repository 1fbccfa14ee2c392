"""Examining a training round."""

from functools import cached_property

from fedmerit.aggregator import fuse
from fedmerit.documents.report import LeftOut, Report
from fedmerit.documents.tensors import tensors_to_bytes
from fedmerit.examination.base import Examination, score_of
from fedmerit.examination.case import Ruling
from fedmerit.protocol.checking import check_report
from fedmerit.protocol.evaluation import evaluate_round
from fedmerit.protocol.inputs import Finding, RoundInputs, Submission


class TrainingExamination(Examination[Report]):
    report_type = Report

    def evaluate(self) -> Report:
        desk = self._desk
        return evaluate_round(desk.spec, desk.validation, self._inputs, desk.device)

    def ruling_of(self, report: Report, cid: str) -> Ruling:
        weights = tuple(entry.weight for entry in report.entries)
        return Ruling(cid, tuple(map(score_of, report.entries)), weights)

    def _check_report(self, report: Report, sample: int | None) -> Finding:
        desk = self._desk
        return check_report(desk.spec, desk.validation, self._inputs, report, sample, desk.device)

    def _new_model(self, ruling: Ruling) -> bytes | None:
        weighted = []
        for weight, submission in zip(ruling.weights, self._inputs.submissions, strict=True):
            if weight:
                if isinstance(submission.content, LeftOut):
                    return None
                weighted.append((weight, submission.content))
        return tensors_to_bytes(fuse(self._base, weighted))

    @cached_property
    def _inputs(self) -> RoundInputs:
        case, base = self.case, self._base
        contents = self._fetch_all(case.seats, lambda store, cid: store.update(cid, base))
        submissions = tuple(
            Submission(*seat, content) for seat, content in zip(case.seats, contents, strict=True)
        )
        return RoundInputs(case.number, case.seed, case.model, base, submissions)
