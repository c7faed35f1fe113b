"""Chooses where elements lie and which axis runs along the lanes, and packs operands to suit."""

from shapewright.compiler.layout.choosing import choose_layouts
from shapewright.compiler.layout.flattening import flatten
from shapewright.compiler.layout.strides import Layout, Layouts

__all__ = ["Layout", "Layouts", "choose_layouts", "flatten"]
