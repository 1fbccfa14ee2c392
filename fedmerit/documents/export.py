"""The description that lies beside an exported model's weights."""

from fedmerit.documents.base import Address, Cid, Document
from fedmerit.documents.spec import Spec

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


class ExportedModel(Document):
    chain_id: int
    task: Address
    finished_rounds: int
    model: Cid
    spec: Spec
