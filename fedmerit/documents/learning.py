"""The parts of a spec that say what is trained, how, and how it is scored."""

from typing import Literal

from pydantic import Field

from fedmerit.documents.base import Record


class Model(Record):
    kind: str = Field("linear", description="linear or mlp; for images also cnn or resnet20.")


class Training(Record):
    learning_rate: float = Field(0.1, gt=0, description="The step size of local training.")


class Scoring(Record):
    rule: Literal["merit", "paper"] = Field("merit", description='"merit" or "paper".')
