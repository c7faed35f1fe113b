"""The one form that runs: what every front end produces, and every back end takes.

A warm start imports this package, so the solver and the IR's builder are imported where used.
"""

from shapewright.module.guards import Guard
from shapewright.module.module import Module, Outline, Weight, as_module
from shapewright.module.signature import Port, Signature

__all__ = ["Guard", "Module", "Outline", "Port", "Signature", "Weight", "as_module"]
