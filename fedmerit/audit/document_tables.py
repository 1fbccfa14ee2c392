"""Fetches a task's documents, fills their tables, and checks all that needs no model to be run."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fedmerit.audit.database import Database, Need, Note, flattened
from fedmerit.audit.history import PastRound
from fedmerit.audit.onchain import OnChain
from fedmerit.chain.terms import terms_of
from fedmerit.chain.types import Application, Kind
from fedmerit.documents.measures import measures
from fedmerit.documents.member import MemberClaims
from fedmerit.documents.post_report import PostReport
from fedmerit.documents.report import Report
from fedmerit.documents.spec import Spec
from fedmerit.documents.trace_report import TraceEntry, TraceReport
from fedmerit.documents.update import UpdateClaims
from fedmerit.errors import FedmeritError, InputError, MalformedError, UnavailableError
from fedmerit.evaluator.screening import impossible_value
from fedmerit.examination.desk import Desk
from fedmerit.examination.registry import examine
from fedmerit.protocol.arithmetic import check_arithmetic
from fedmerit.store import Reader

log = logging.getLogger(__name__)

T = TypeVar("T")
Failure = UnavailableError | MalformedError
AnyReport = Report | PostReport | TraceReport

_FETCHES_AT_ONCE = 8
_ROUNDS_AT_ONCE = 64
_NOT_FETCHED = ("unavailable", "too_large", "dropped")


@dataclass
class Documents:
    """What the FactSheet shows of the documents."""

    desk: Desk | None = None
    """None without a spec."""
    claims: dict[int, MemberClaims] = field(default_factory=dict)
    measures: dict[int, dict[str, float]] = field(default_factory=dict)
    left_out: dict[tuple[int, int], str] = field(default_factory=dict)
    """By round and member, the reason."""
    last: Report | PostReport | None = None
    """The report of the task's latest model."""


@dataclass(frozen=True)
class _Fetched:
    report: AnyReport | Failure
    model: object
    submissions: dict[int, UpdateClaims | Failure | None]
    """None for activations."""


def attempt(fetch: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return fetch(*arguments)
    except (UnavailableError, MalformedError) as failure:
        return failure.with_traceback(None)


class DocumentLoader:
    def __init__(self, database: Database, chain: OnChain, store: Reader, device: str) -> None:
        self._database, self._chain, self._store, self._device = database, chain, store, device
        self._documents = Documents()
        self._previous: Report | None = None

    def load(self) -> Documents:
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            self._load_members(pool)
            if desk := self._load_spec():
                self._load_rounds(desk, pool)
        return self._documents

    def _load_spec(self) -> Desk | None:
        database, task = self._database, self._chain.task
        spec = attempt(self._store.spec, task.terms.spec)
        try:
            if isinstance(spec, FedmeritError):
                raise spec
            desk = Desk(spec, self._store, self._device)
            layout, promised = desk.layout, terms_of(spec, task.terms.spec, task.token)
        except (UnavailableError, MalformedError, InputError) as failure:
            # Nothing else can be read without it.
            for need in ("spec", "report", "update", "model", "rows"):
                database.gaps[need].append(Note(f"the spec: {failure}", cid=task.terms.spec))
            return None
        for key, value in promised:
            if (actual := getattr(task.terms, key)) != value:
                detail = f"the contract's {key} is {actual!r}, and the spec's {value!r}"
                database.mismatches["terms"].append(Note(detail, cid=task.terms.spec))
        for key, setting in settings_of(spec).items():
            database.add("spec", key, setting)
        for name in spec.data.classes:
            database.add("spec_classes", name)
        for position, step in enumerate(spec.preprocessing, start=1):
            database.add("spec_steps", position, step)

        first = attempt(self._store.model, spec.first_model, layout)
        self._usable(first, "model", "models", Note("the first model", cid=spec.first_model))
        sets = {
            spec.validation: "the validation set",
            self._chain.history.test_set: "the test set",
            spec.tuning_set: "the fine-tuning set",
        }
        for cid, name in sets.items():
            if cid:
                rows = attempt(self._store.rows, cid, spec.data)
                self._usable(rows, "rows", "hold_out", Note(name, cid=cid))
        self._documents.desk = desk
        return desk

    def _load_members(self, pool: ThreadPoolExecutor) -> None:
        database = self._database
        cids = {
            member: Application.model_validate(event["application"]).claims
            for member, event in self._chain.history.joined.items()
        }
        fetched = pool.map(
            lambda cid: attempt(self._store.document, MemberClaims, cid), cids.values()
        )
        for (member, cid), found in zip(cids.items(), fetched, strict=True):
            note = Note("its claims", member=member, cid=cid)
            if (claims := self._usable(found, "claims", "data_declared", note)) is None:
                continue
            self._documents.claims[member] = claims
            data = claims.data
            about = (data.file_hash, data.encoded_hash, data.rows, data.provenance) if data else ()
            cells = (claims.version, claims.code_hash, *(about or [None] * 4))
            database.add("member_claims", member, *cells)
            for label in data.labels if data else ():
                database.add("claimed_labels", member, label)
            for position, step in enumerate(data.preprocessing if data else (), start=1):
                database.add("claimed_steps", member, position, step)

    def _load_rounds(self, desk: Desk, pool: ThreadPoolExecutor) -> None:
        """A few rounds at a time, so that memory holds no more reports than that."""
        rounds = [at for at in self._chain.history.rounds if at.finished]
        for start in range(0, len(rounds), _ROUNDS_AT_ONCE):
            some = rounds[start : start + _ROUNDS_AT_ONCE]
            if len(rounds) > _ROUNDS_AT_ONCE:
                log.info("Reading round %d of %d.", start + 1, len(rounds))
            for at, fetched in zip(some, pool.map(lambda r: _fetch(desk, r), some), strict=True):
                self._load_round(desk, at, fetched)
            self._database.flush()

    def _load_round(self, desk: Desk, at: PastRound, fetched: _Fetched) -> None:
        assert at.ruling is not None
        note = Note("the new model", at.number, at.aggregator, at.model)
        self._usable(fetched.model, "model", "models", note)
        note = Note("the report", at.number, at.evaluator, at.ruling.report)
        report = self._usable(fetched.report, "report", "scores", note)
        if report:
            self._check_report(desk, at, report)
            self._load_report(at, report)
        if at.kind == Kind.TRAINING:
            self._previous = report if isinstance(report, Report) else None
        if at.kind != Kind.CLOSING:
            self._documents.last = None if isinstance(report, TraceReport) else report
        left_out = (
            {e.member: e.left_out.kind for e in report.entries if e.left_out} if report else {}
        )
        for seat in at.seats:
            note = Note(
                "its reply", at.number, seat.member, seat.cid, at.turns[seat.member].revealed
            )
            found = fetched.submissions[seat.member]
            self._load_submission(note, found, left_out.get(seat.member), judged=bool(report))

    def _check_report(self, desk: Desk, at: PastRound, report: AnyReport) -> None:
        case, ruling = at.case, at.ruling
        assert case is not None
        assert ruling is not None
        problem = None
        if examine(desk, case).ruling_of(report, ruling.report) != ruling:
            problem = "the scores or weights on chain are not the report's"
        elif isinstance(report, Report):
            header = (report.round, report.seed, report.base_model, report.previous)
            if header != (case.number, case.seed.hex(), case.model, case.previous_report):
                problem = "the report is for another round, seed, starting model or history"
            else:
                # If the one before is missing, that gap is noted under its own round.
                problem = check_arithmetic(desk.spec, report, self._previous)
        if problem:
            note = Note(
                problem, at.number, at.evaluator, ruling.report, at.transactions["evaluate"]
            )
            self._database.mismatches["scores"].append(note)

    def _load_report(self, at: PastRound, report: AnyReport) -> None:
        found, method = {}, None
        if isinstance(report, Report):
            found = measures(report.confusion) | {"accuracy": report.accuracy, "loss": report.loss}
        elif isinstance(report, PostReport):
            found, method = report.after, report.method
        names = ("accuracy", "precision", "recall", "f1", "loss")
        self._documents.measures[at.number] = {name: found[name] for name in names if name in found}
        self._database.add("reports", at.number, method, *map(found.get, names))
        for entry in report.entries:
            why = (entry.left_out.kind, entry.left_out.reason) if entry.left_out else (None, None)
            cid = entry.activations if isinstance(entry, TraceEntry) else entry.update
            self._database.add("entries", at.number, entry.member, cid, *why)
            if entry.left_out:
                self._documents.left_out[at.number, entry.member] = entry.left_out.reason

    def _load_submission(
        self, note: Note, found: UpdateClaims | Failure | None, left_out: str | None, judged: bool
    ) -> None:
        database = self._database
        problem = _inclusion_problem(found, left_out) if judged else None
        if problem:
            database.mismatches["replies_included"].append(note._replace(detail=problem))
        if isinstance(found, UnavailableError) and left_out not in _NOT_FETCHED:
            # Activations carry no claims, so only their own predicates lack them.
            for need in ("replies_included", *(["update"] * self._is_training(note.round))):
                database.gaps[need].append(note._replace(detail=f"its reply: {found}"))
        if isinstance(found, UpdateClaims):
            place = (note.round, note.member)
            claimed = (
                found.round,
                found.member,
                found.base_model,
                found.data_hash,
                found.code_hash,
            )
            database.add("update_claims", *place, note.cid, *claimed)
            for key, value in flattened(
                found.training.model_dump(mode="json"), "training."
            ).items():
                database.add("claimed_training", *place, key, value)

    def _is_training(self, number: int | None) -> bool:
        return self._chain.task.terms.kind_of(number or 0) == Kind.TRAINING

    def _usable(self, found: T | Failure, need: Need, predicate: str, note: Note) -> T | None:
        """A missing file leaves a gap. One that is there, but malformed, is a fault."""
        if isinstance(found, UnavailableError | MalformedError):
            missing = isinstance(found, UnavailableError)
            notes = self._database.gaps[need] if missing else self._database.mismatches[predicate]
            notes.append(note._replace(detail=f"{note.detail}: {found}"))
            return None
        return found


def settings_of(spec: Spec) -> dict[str, Any]:
    return flattened(
        spec.model_dump(mode="json", exclude={"data": {"columns", "classes"}, "predicates": True})
    )


def _fetch(desk: Desk, at: PastRound) -> _Fetched:
    assert at.case is not None
    assert at.ruling is not None
    store = desk.store
    report = attempt(store.document, examine(desk, at.case).report_type, at.ruling.report)
    model_cid = at.base_model if at.kind == Kind.CLOSING else at.model
    model = attempt(store.model, model_cid, desk.layout)
    base = attempt(store.model, at.base_model, desk.layout)

    def submission(cid: str) -> UpdateClaims | None:
        if at.kind == Kind.CLOSING:
            store.activations(cid)
            return None
        tensors, claims = store.claimed_update(cid, desk.layout)
        if isinstance(base, dict) and (reason := impossible_value(base, tensors)):
            raise MalformedError(reason)
        return claims

    submissions = {seat.member: attempt(submission, seat.cid) for seat in at.seats}
    return _Fetched(report, model if isinstance(model, FedmeritError) else True, submissions)


def _inclusion_problem(found: UpdateClaims | Failure | None, left_out: str | None) -> str | None:
    """Whether activations or overflowing updates were rightly left out takes a replay."""
    if isinstance(found, UnavailableError):
        return None
    if isinstance(found, MalformedError):
        return None if left_out else f"its reply was used, but {found}"
    if left_out in ("unavailable", "dropped"):
        return (
            f"its reply was left out as {left_out}, but can be fetched now: either the judges "
            "passed it over, or it reached IPFS too late"
        )
    if left_out == "too_large" or (left_out == "malformed" and found is not None):
        return f"its reply was left out as {left_out.replace('_', ' ')}, which it is not"
    return None
