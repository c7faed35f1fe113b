"""What the compiler is asked for."""

from __future__ import annotations

from dataclasses import dataclass

from shapewright.compiler.tuning import TUNINGS, Tuning
from shapewright.ir.nodes import DType
from shapewright.ir.numerics import Numerics
from shapewright.runtime.target import Target

_UNTUNED = Tuning()


@dataclass(frozen=True, slots=True)
class Options:
    """`threads` never changes a result."""

    target: Target
    numerics: Numerics
    threads: int

    @property
    def reassociates(self) -> bool:
        return self.numerics.reassociates

    @property
    def tuning(self) -> Tuning:
        return TUNINGS.get(self.target.name, _UNTUNED)

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector. Narrow types count as four bytes, like the values beside them."""
        return max(1, self.target.vector_bytes // max(4, dtype.itemsize))

    @property
    def is_plain(self) -> bool:
        """A target without vectors gets loops as a person would write them: no tiles or copies."""
        return self.lanes(DType.F32) == 1
