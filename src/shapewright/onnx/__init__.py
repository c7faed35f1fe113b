"""Runs ONNX models, and writes plans as ONNX models without PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright.onnx.models import OPSET, to_model
    from shapewright.onnx.models import write_model as write_model
    from shapewright.onnx.options import (
        ExecutionMode,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
        set_default_logger_severity,
    )
    from shapewright.onnx.session import InferenceSession, get_available_providers, get_device

__all__ = [
    "OPSET",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "to_model",
]

# Running a model needs none of what writing one imports.
_HOMES = {
    **dict.fromkeys(__all__, "options"),
    **dict.fromkeys(("InferenceSession", "get_available_providers", "get_device"), "session"),
    **dict.fromkeys(("OPSET", "to_model", "write_model"), "models"),
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name == "backend":
        return import_module(f"{__name__}.backend")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
