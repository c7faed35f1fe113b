"""How much a program may ask for. Each limit is checked before the work that it guards."""

from __future__ import annotations

from dataclasses import dataclass

from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.nodes import Node

MAX_RANK = 64
MAX_NESTING = 64
"""Of brackets, of views, of loops and of scans."""
MAX_FREE_VARIABLES = 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that a caller can raise."""

    source_bytes: int = 64 * 2**20
    """The length of the text."""
    memory_bytes: int = 4 * 2**30
    """All buffers and allocs together, and any one value that the interpreter holds."""
    nodes: int = 2_000_000
    """The graph's size once calls are inlined and gradients are expanded."""

    def check(self, name: str, needed: int, what: str, culprit: Node | None = None) -> None:
        """Refuse if `needed` is above the limit called `name`."""
        allowed = getattr(self, name)
        if needed > allowed:
            raise InvalidProgramError(
                "E_RESOURCE",
                f"{what} needs {needed:,} and the limit {name} is {allowed:,}",
                culprit,
                fix=f"raise it with Limits({name}=...) or --max-{name.replace('_', '-')}",
            )


DEFAULT_LIMITS = Limits()
