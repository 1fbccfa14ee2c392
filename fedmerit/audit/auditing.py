"""An audit, from its sources to its FactSheet."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from eth_abi.exceptions import DecodingError

from fedmerit.audit.builtin import built_in
from fedmerit.audit.bundle import DamagedBundleError, reading_bundle, writing_bundle
from fedmerit.audit.chain_tables import load_chain
from fedmerit.audit.custom import rule_of
from fedmerit.audit.database import Database
from fedmerit.audit.document_tables import DocumentLoader
from fedmerit.audit.exported import EXPORTED, differences
from fedmerit.audit.facts import facts_of
from fedmerit.audit.objects import Objects
from fedmerit.audit.onchain import OnChain
from fedmerit.audit.replaying import replay_rounds
from fedmerit.audit.snapshot import FrozenChain, Snapshot
from fedmerit.audit.verdicts import Verifier
from fedmerit.chain.task import Task
from fedmerit.chain.types import Kind, Phase
from fedmerit.documents.code import installed_version
from fedmerit.documents.factsheet import Checked, FactSheet, Place, Source
from fedmerit.documents.predicate import Predicate
from fedmerit.errors import FedmeritError
from fedmerit.ipfs.kubo import Kubo
from fedmerit.store import Reader

EVERY_ROUND = range(2**32)


@dataclass(frozen=True)
class Options:
    replay: Container[int] = ()
    """The rounds to run again."""
    predicates: Sequence[Predicate] = ()
    model: Path | None = None
    """An exported model to compare with the task's."""
    timeout: float = 10.0
    """Seconds to wait for each file."""
    device: str = "cpu"


def audit_task(task: Task, ipfs: Kubo, options: Options, bundle: Path | None = None) -> FactSheet:
    frozen = FrozenChain.of(task)
    chain = OnChain.read(frozen)
    with ExitStack() as stack:
        writer = stack.enter_context(writing_bundle(bundle)) if bundle else None
        objects = Objects(ipfs, options.timeout, writer)
        sheet = _audit(chain, frozen.snapshot, objects, options)
        if writer:
            writer.finish(frozen.snapshot, objects.refusals())
    return _with_digest(sheet, writer.digest) if writer else sheet


def audit_bundle(path: Path, options: Options) -> FactSheet:
    try:
        with reading_bundle(path) as bundle:
            chain = _read_bundled(bundle.snapshot)
            sheet = _audit(chain, bundle.snapshot, Objects(bundle, options.timeout), options)
    except DamagedBundleError as damage:
        failed = _intact(Place(detail=str(damage)))
        return FactSheet(verdict="failed", predicates=(failed,), source=None, facts=None)
    sheet = sheet.model_copy(update={"predicates": (_intact(), *sheet.predicates)})
    return _with_digest(sheet, bundle.digest)


def _read_bundled(snapshot: Snapshot) -> OnChain:
    """Whoever edits a bundle can also mend its digest, so its record may be anything."""
    try:
        chain = OnChain.read(FrozenChain(snapshot))
    except (FedmeritError, DecodingError, LookupError, ValueError) as error:
        raise DamagedBundleError(f"its record of the chain is not a task's: {error}") from None
    if chain.history.joined.keys() != chain.accounts.keys():
        raise DamagedBundleError("its events and its views name different members")
    return chain


def _audit(chain: OnChain, snapshot: Snapshot, objects: Objects, options: Options) -> FactSheet:
    database = Database()
    load_chain(database, chain)
    documents = DocumentLoader(database, chain, Reader(objects), options.device).load()
    database.flush()
    spec = documents.desk.spec if documents.desk else None

    finished = [at for at in chain.history.rounds if at.finished]
    replayed = [at for at in finished if at.number in options.replay]
    if documents.desk:
        replay_rounds(database, documents.desk, replayed)
    rules = built_in(chain.task.terms, spec)
    if options.model:
        database.mismatches[EXPORTED.name] += differences(options.model, chain, spec)
        rules.append(EXPORTED)

    skipped = Counter(at.kind for at in finished if at.number not in options.replay)
    verifier = Verifier(database, chain.name, skipped, _to_come(chain))
    checked = [verifier.check(rule, "built-in") for rule in rules]
    checked += [verifier.check(rule_of(one), "spec") for one in (spec and spec.predicates) or ()]
    checked += [verifier.check(rule_of(one), "auditor") for one in options.predicates]
    source = Source(
        chain_id=snapshot.chain_id,
        block=snapshot.block,
        block_hash=snapshot.block_hash,
        replayed_rounds=tuple(at.number for at in replayed),
        version=installed_version(),
    )
    failed = any(one.verdict == "failed" for one in checked)
    incomplete = any(one.unchecked for one in checked)
    return FactSheet(
        verdict="failed" if failed else "incomplete" if incomplete else "passed",
        predicates=tuple(checked),
        source=source,
        facts=facts_of(chain, documents),
    )


def _to_come(chain: OnChain) -> frozenset[str]:
    """Processes and predicates that would hold only because there is nothing to check."""
    reached = {at.kind for at in chain.history.rounds if at.finished}
    steps = {Kind.TRAINING: "training", Kind.POST_PROCESSING: "post-processing"}
    steps[Kind.CLOSING] = "traces"
    if chain.status.round.phase == Phase.ENDED:
        steps[Kind.POST_PROCESSING] = "post_processing_right"
    return frozenset(step for kind, step in steps.items() if kind not in reached)


def _intact(damage: Place | None = None) -> Checked:
    return Checked(
        name="bundle_intact",
        process="set-up",
        question="Is every byte of the bundle as it was written?",
        origin="built-in",
        query=None,
        verdict="failed" if damage else "verified",
        why="Nothing in it can be believed." if damage else "Its bytes hash to its digest.",
        counter_examples=(damage,) if damage else (),
    )


def _with_digest(sheet: FactSheet, digest: str | None) -> FactSheet:
    source = sheet.source and sheet.source.model_copy(update={"bundle_digest": digest})
    return sheet.model_copy(update={"source": source})
