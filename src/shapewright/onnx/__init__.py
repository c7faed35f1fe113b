"""Plans as ONNX models, translated from the tensor IR without PyTorch."""

from shapewright.onnx.models import OPSET, to_model
from shapewright.onnx.models import write_model as write_model

__all__ = ["OPSET", "to_model"]


def __dir__() -> list[str]:
    return __all__
