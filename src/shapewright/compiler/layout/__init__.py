"""Chooses where elements lie and which axis runs along the lanes, and packs operands to suit."""

from shapewright.compiler.layout.assign import lay_out
from shapewright.compiler.layout.strides import Layout

__all__ = ["Layout", "lay_out"]
