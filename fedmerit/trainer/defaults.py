"""The settings that `task init` writes."""

from fedmerit.documents.learning import Model, Scoring, Training
from fedmerit.documents.schema import Schema


def suggest(
    schema: Schema, validation_rows: int, kind: str | None
) -> tuple[Model, Training, Scoring, int]:
    """A model, its training, its scoring and a number of rounds that work unedited."""
    model = Model(kind=kind or ("linear" if schema.image is None else "cnn"))
    return model, Training(), Scoring(), 20
