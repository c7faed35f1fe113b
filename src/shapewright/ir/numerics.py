"""How far compiled code may depart from the arithmetic that a program spells out."""

from __future__ import annotations

from enum import StrEnum


class Numerics(StrEnum):
    """Each mode allows all that the one before it does."""

    EXACT = "exact"
    ACCURATE = "accurate"
    FAST = "fast"

    @property
    def reassociates(self) -> bool:
        """Whether multiply-adds may be fused and sums reordered."""
        return self is not Numerics.EXACT

    @property
    def mixes_neighbours(self) -> bool:
        """Whether a result may take in values that it does not need, and cancel them again."""
        return self is Numerics.FAST
