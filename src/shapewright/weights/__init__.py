"""Checkpoints: from a file, the Hugging Face Hub or a mapping to the state of a plan."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapewright.weights.files import read_checkpoint, widen
from shapewright.weights.locations import companion, companion_json

__all__ = ["companion", "companion_json", "load_into", "load_state", "read_checkpoint", "widen"]

if TYPE_CHECKING:
    from shapewright.weights.loading import load_into, load_state
else:

    def __getattr__(name: str) -> Any:
        # These need a plan, which a warm start does without.
        if name not in ("load_into", "load_state"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.loading"), name)


def __dir__() -> list[str]:
    return __all__
