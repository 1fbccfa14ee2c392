"""Examining a training round."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from fedmerit.aggregator import fuse_by
from fedmerit.documents.report import LeftOut, Report
from fedmerit.documents.tensors import tensors_to_bytes
from fedmerit.errors import MalformedError, UnavailableError
from fedmerit.examination.base import Examination, score_of
from fedmerit.examination.case import Ruling
from fedmerit.protocol.checking import check_report
from fedmerit.protocol.derivation import screened
from fedmerit.protocol.evaluation import evaluate_round
from fedmerit.protocol.inputs import Finding, RoundInputs, Submission
from fedmerit.protocol.stopping import needs_previous


class TrainingExamination(Examination[Report]):
    report_type = Report

    def evaluate(self) -> Report:
        desk = self._desk
        return evaluate_round(desk.spec, desk.validation, self._with_previous(), desk.device)

    def ruling_of(self, report: Report, cid: str) -> Ruling:
        weights = tuple(entry.weight for entry in report.entries)
        return Ruling(cid, tuple(map(score_of, report.entries)), weights, report.last)

    def _check_report(self, report: Report, sample: int | None) -> Finding:
        desk, inputs = self._desk, self._with_previous()
        return check_report(desk.spec, desk.validation, inputs, report, sample, desk.device)

    def _new_model(self, ruling: Ruling) -> bytes | None:
        weighted = []
        # Screened, since a liar's weight on an impossible counter would overflow it.
        for weight, content in zip(ruling.weights, screened(self._inputs), strict=True):
            if weight:
                if isinstance(content, LeftOut):
                    return None
                weighted.append((weight, content))
        return tensors_to_bytes(fuse_by(self._desk.spec.fusion, self._base, weighted))

    def _with_previous(self) -> RoundInputs:
        """Without the previous report, a judge still checks all that does not depend on it."""
        inputs, desk = self._inputs, self._desk
        if inputs.previous_cid and needs_previous(desk.spec.stop):
            with suppress(UnavailableError, MalformedError):
                previous = desk.timed_store().document(Report, inputs.previous_cid)
                return replace(inputs, previous=previous)
        return inputs

    @cached_property
    def _inputs(self) -> RoundInputs:
        case, base = self.case, self._base
        contents = self._fetch_all(case.seats, lambda store, cid: store.update(cid, base))
        submissions = tuple(
            Submission(*seat, content) for seat, content in zip(case.seats, contents, strict=True)
        )
        return RoundInputs(
            case.number, case.seed, case.model, base, submissions, case.previous_report
        )
