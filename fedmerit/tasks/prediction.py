"""Predictions from an exported model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedmerit.data.load import load_features, load_rows
from fedmerit.documents.export import DESCRIPTION_FILE, WEIGHTS_FILE, ExportedModel
from fedmerit.documents.spec import Spec
from fedmerit.documents.tensors import Tensors, tensors_from_bytes
from fedmerit.errors import InputError, MalformedError
from fedmerit.models import layout, predict_classes


@dataclass(frozen=True)
class TrainedModel:
    spec: Spec
    tensors: Tensors

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            spec = ExportedModel.from_bytes((folder / DESCRIPTION_FILE).read_bytes()).spec
            return cls(spec, tensors_from_bytes((folder / WEIGHTS_FILE).read_bytes(), layout(spec)))
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be read: {error.strerror}. Name a folder that "
                "`fedmerit model export` or `fedmerit run --out` wrote."
            ) from None
        except MalformedError as error:
            raise InputError(
                f"The model in {folder} is damaged: {error}. Export it again."
            ) from None

    def predict(self, path: Path) -> list[str]:
        """A class for each row of the file, in the label's own words."""
        indexes = predict_classes(self.spec, self.tensors, load_features(path, self.spec.data))
        return [self.spec.data.classes[index] for index in indexes]

    def accuracy(self, path: Path) -> float:
        rows = load_rows(path, self.spec.data)
        return float((predict_classes(self.spec, self.tensors, rows.x) == rows.y).mean())
