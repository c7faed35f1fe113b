"""Makes a graph smaller without changing a bit of its results."""

from shapewright.ir.simplifier.driver import count_ops, simplify

__all__ = ["count_ops", "simplify"]
