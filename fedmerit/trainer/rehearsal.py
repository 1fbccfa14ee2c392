"""Tries training before any stake depends on it: for a custom model, one step on made-up rows."""

import numpy as np
import torch

from fedmerit.documents.rows import Rows
from fedmerit.documents.spec import Plan
from fedmerit.models.custom.admission import blueprint_of
from fedmerit.models.custom.blueprint import Blueprint, set_training
from fedmerit.models.users_code import seeded
from fedmerit.trainer.dp.admission import check_private_training
from fedmerit.trainer.sgd import train


def rehearse(plan: Plan) -> None:
    if (blueprint := blueprint_of(plan)) is None:
        check_private_training(plan)
        return
    settings = [key for key in ("dp_sgd", "reweigh", "class_weights") if getattr(plan, key)]
    if settings and (own := {"loss", "step"} & blueprint.file.functions.keys()):
        raise blueprint.file.refusal(
            f"the task's {settings[0]} works through fedmerit's loss, which {own.pop()}() "
            "replaces. Delete one of the two"
        )
    if plan.dp_sgd:
        _require_rows_apart(blueprint)
        check_private_training(plan)
    x = blueprint.trial_rows.numpy()
    labels = np.arange(len(x)) % plan.data.outputs
    rows = Rows(x, x.reshape(len(x), -1)[:, 0] if plan.data.target else labels)
    one_step = plan.training.model_copy(update={"max_steps": 1})
    brief = plan.model_copy(update={"training": one_step}).settled(rows.y)
    train(brief, blueprint.as_built(), rows, 0, 0)


@torch.no_grad()
def _require_rows_apart(blueprint: Blueprint) -> None:
    """Clipping bounds one row's effect only if that row reaches nothing but its own gradient."""
    if statistics := blueprint.travelling.keys() - set(blueprint.parameter_names):
        raise blueprint.file.refusal(
            f"DP-SGD adds no noise to {min(statistics)!r}, which training changes and which would "
            "travel. Freeze or replace that layer, or delete [dp_sgd]"
        )
    parts = [] if blueprint.backbone is None else [blueprint.backbone]
    head, rows = blueprint.network(blueprint.as_built(), "cpu"), blueprint.trial_rows
    network = torch.nn.Sequential(*parts, head)

    def first_output(batch: torch.Tensor) -> torch.Tensor:
        with blueprint.file.running("the model"), seeded(0):
            return torch.as_tensor(network(batch.clone())[0])

    pairs = [(first_output(rows), first_output(rows[:1]))]
    set_training(head)  # dropout draws alike only for batches of one size
    pairs.append((first_output(rows), first_output(torch.cat([rows[:1], 1 - 2 * rows[1:]]))))
    if not all(torch.allclose(*pair, rtol=1e-4, atol=1e-5) for pair in pairs):
        raise blueprint.file.refusal(
            "a row's output depends on the other rows of its batch, so DP-SGD's bound would not "
            "hold. Treat each row by itself, or delete [dp_sgd]"
        )
