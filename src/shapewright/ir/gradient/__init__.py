"""Reverse-mode differentiation, from nodes to nodes."""

from shapewright.ir.gradient.reverse import gradients, pull_back

__all__ = ["gradients", "pull_back"]
