"""Reverse-mode differentiation, from nodes to nodes."""

from shapewright.ir.gradient.reverse import gradients

__all__ = ["gradients"]
