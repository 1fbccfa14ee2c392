"""Is an exported model the task's?"""

from pathlib import Path

from fedmerit.audit.builtin import Rule
from fedmerit.audit.database import Note
from fedmerit.audit.onchain import OnChain
from fedmerit.documents.export import WEIGHTS_FILE, ExportedModel
from fedmerit.documents.spec import Spec
from fedmerit.ipfs.unixfs import cid_of

EXPORTED = Rule(
    "exported_model",
    "settlement",
    "Is the exported model the task's latest, with the spec's encoding of its inputs?",
    needs=("spec",),
)


def differences(folder: Path, chain: OnChain, spec: Spec | None) -> list[Note]:
    described, notes = ExportedModel.read(folder), []
    weights, latest = cid_of((folder / WEIGHTS_FILE).read_bytes()), chain.status.round.model
    if weights != latest:
        earlier = next((at.number for at in chain.history.rounds if at.model == weights), None)
        what = "an earlier model of the task" if earlier else "no model of the task"
        notes.append(Note(f"its weights are {weights}, {what}, and not {latest}", earlier))
    if (described.chain_id, described.task) != (chain.task.chain.id, chain.task.address):
        notes.append(Note(f"it names the task {described.task} on chain {described.chain_id}"))
    if spec and described.spec != spec:
        notes.append(Note("its copy of the spec differs, so it may encode inputs differently"))
    return notes
