"""Modules as machine code, with no PyTorch and no C compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapewright.native.model import Model, compile
from shapewright.native.profiling import KernelTiming
from shapewright.native.saved import load

__all__ = ["KernelTiming", "Model", "compile", "listing", "load", "run_program"]

# These need the IR's builder, which a warm start does without.
_LAZY = {"listing": "images", "run_program": "programs"}

if TYPE_CHECKING:
    from shapewright.native.images import listing
    from shapewright.native.programs import run_program
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
