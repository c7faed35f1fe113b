"""Reverse-mode differentiation, from nodes to nodes."""

from shapewright.ir.gradient.programs import gradient_name, with_gradients
from shapewright.ir.gradient.reverse import gradients, pull_back

__all__ = ["gradient_name", "gradients", "pull_back", "with_gradients"]
