"""Predictions from an exported model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedmerit.data.load import load_features, load_rows
from fedmerit.documents.export import WEIGHTS_FILE, ExportedModel, reading_export
from fedmerit.documents.spec import Spec
from fedmerit.documents.tensors import Tensors, tensors_from_bytes
from fedmerit.models import layout, predict_classes


@dataclass(frozen=True)
class TrainedModel:
    spec: Spec
    tensors: Tensors

    @classmethod
    def load(cls, folder: Path) -> Self:
        spec = ExportedModel.read(folder).spec
        with reading_export(folder):
            return cls(spec, tensors_from_bytes((folder / WEIGHTS_FILE).read_bytes(), layout(spec)))

    def predict(self, path: Path) -> list[str]:
        """A class for each row of the file, in the label's own words."""
        indexes = predict_classes(self.spec, self.tensors, load_features(path, self.spec.data))
        return [self.spec.data.classes[index] for index in indexes]

    def accuracy(self, path: Path) -> float:
        rows = load_rows(path, self.spec.data)
        return float((predict_classes(self.spec, self.tensors, rows.x) == rows.y).mean())
