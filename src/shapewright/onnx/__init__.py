"""Plans as ONNX models, translated from the tensor IR without PyTorch."""

from shapewright.onnx.models import OPSET, to_model, write_model

__all__ = ["OPSET", "to_model", "write_model"]
