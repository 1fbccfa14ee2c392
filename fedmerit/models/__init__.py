"""The networks that a spec can name."""

from fedmerit.models.first import first_model
from fedmerit.models.inference import predict_classes
from fedmerit.models.registry import check_model, layout

__all__ = ["check_model", "first_model", "layout", "predict_classes"]
