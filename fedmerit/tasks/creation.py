"""`task create`: publishes the spec, the validation set and the first model, and escrows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedmerit.chain.factory import Factory
from fedmerit.chain.sender import Sender
from fedmerit.chain.task import Task
from fedmerit.chain.terms import terms_of
from fedmerit.chain.token import Token
from fedmerit.data.load import load_rows
from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan, Spec, TaskFile
from fedmerit.documents.tensors import rows_to_bytes, tensors_to_bytes
from fedmerit.errors import InputError
from fedmerit.models import check_model, first_model
from fedmerit.store.store import MAX_ROWS_BYTES, Store

_GAS_TO_CREATE = 800_000


@dataclass(frozen=True)
class Draft:
    """A task file whose files have been read. Nothing has touched the network yet."""

    plan: TaskFile
    validation: Rows

    @classmethod
    def read(cls, plan: TaskFile, folder: Path) -> Self:
        check_model(plan)
        path = folder / plan.validation
        validation = load_rows(path, plan.data)
        if validation.x.nbytes + validation.y.nbytes >= MAX_ROWS_BYTES:
            raise InputError(
                f"{path} takes over {MAX_ROWS_BYTES:,} bytes once encoded, which is the limit for "
                "a validation set. A few thousand rows are enough."
            )
        return cls(plan, validation)


def create_task(draft: Draft, sender: Sender, factory: Factory, token: Token, store: Store) -> Task:
    plan = draft.plan
    token.require(sender.address, token.units(plan.money.budget), "the budget")
    sender.require_gas(_GAS_TO_CREATE)
    spec = Spec(
        **{key: getattr(plan, key) for key in Plan.model_fields},
        validation=store.publish(rows_to_bytes(draft.validation)),
        first_model=store.publish(tensors_to_bytes(first_model(plan, draft.validation))),
    )
    return factory.create(sender, terms_of(spec, store.publish(spec), token))
