"""Writes a network for other runtimes: ONNX, plain PyTorch, stand-alone C or a saved model."""

from shapewright.exporting.formats import check_suffix, export

__all__ = ["check_suffix", "export"]
