"""Translates a trace into the source of plain PyTorch modules. It never imports torch."""

from shapewright.tensor.torch_source.classes import RootOptions, module_source

__all__ = ["RootOptions", "module_source"]
