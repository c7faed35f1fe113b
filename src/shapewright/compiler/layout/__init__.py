"""Chooses where elements lie and which axis runs along the lanes, and packs operands to suit."""

from shapewright.compiler.layout.choosing import choose_layouts
from shapewright.compiler.layout.flattening import flatten

__all__ = ["choose_layouts", "flatten"]
