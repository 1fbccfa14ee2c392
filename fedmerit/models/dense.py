"""Logistic regression and the multilayer perceptron. Both flatten images."""

from collections import OrderedDict
from math import prod

from torch import nn

from fedmerit.documents.spec import Plan


def linear(plan: Plan) -> nn.Module:
    return _dense(plan, hidden=())


def mlp(plan: Plan) -> nn.Module:
    return _dense(plan, plan.model.hidden)


def _dense(plan: Plan, hidden: tuple[int, ...]) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    inputs = prod(plan.data.input_shape)
    for number, width in enumerate(hidden, start=1):
        layers[f"hidden{number}"] = nn.Linear(inputs, width)
        layers[f"relu{number}"] = nn.ReLU()
        inputs = width
    layers["output"] = nn.Linear(inputs, len(plan.data.classes))
    return nn.Sequential(layers)
