"""What DP-SGD cannot train is refused before any stake is locked."""

from torch import nn

from fedmerit.documents.spec import Plan
from fedmerit.errors import InputError
from fedmerit.models.custom.blueprint import set_training
from fedmerit.models.registry import layout, load_network
from fedmerit.trainer.dp.library import opacus


def check_private_training(plan: Plan) -> None:
    if plan.dp_sgd is None:
        return
    network = set_training(load_network(plan, layout(plan), "cpu"))
    for name, layer in network.named_modules():
        if _mixes_rows(layer):
            raise InputError(
                f"DP-SGD cannot train the {plan.model.kind} model: its layer {name!r} is a "
                f"{type(layer).__name__}, whose statistics mix rows and get no noise. Use a model "
                "without one, such as cnn, or delete [dp_sgd]."
            )
    if problems := opacus("validators").ModuleValidator.validate(network):
        raise InputError(f"DP-SGD cannot train the {plan.model.kind} model: {problems[0]}")


def _mixes_rows(layer: nn.Module) -> bool:
    """Opacus passes over a layer with frozen parameters, though it still gathers statistics."""
    tracks = getattr(layer, "track_running_stats", False)
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        return layer.training or not tracks
    return layer.training and tracks
