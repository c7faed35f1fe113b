"""The step that gives one more token to each of several sequences of different lengths.

The sequences take the place of the positions, in a batch of one. Whatever treats each position
alone then serves as it is, and only attention and the count of positions must know.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapewright.dims import Symbol
from shapewright.generation.axes import MIXES, NotStepwiseError
from shapewright.generation.stepping import Stepper
from shapewright.ir.composites.attention import attention
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, arange, placeholder

STARTS = "sequence.starts"


class RowStepper(Stepper):
    """The sequences end together in the caches. The input `STARTS` says where each begins."""

    def __init__(self, program: Program, length: Symbol, past: Symbol, page: int) -> None:
        super().__init__(program, length, past, page)
        self.starts = placeholder(STARTS, (length.expr,), DType.I64)

    def _positions(self) -> Tensor:
        return -self.starts + self._past

    def _position_at(self, step: Tensor) -> Tensor:
        return self._positions()[step]

    def _attended(self, operands: Sequence[Tensor | None], options: dict[str, Any]) -> Tensor:
        q, k, v, *restrictions = operands
        assert q is not None and k is not None and v is not None
        if q.shape[0] != 1 or any(each is not None for each in restrictions):
            raise NotStepwiseError(MIXES)
        k, v = self._cached(k.transpose(0, 2), v.transpose(0, 2), options["window"])
        places = arange(k.shape[2]) + (self._past + 1 - k.shape[2])
        mask = (places >= self.starts.unsqueeze(1))[:, None, None]
        return attention(q.transpose(0, 2), k, v, None, mask, **options).transpose(0, 2)
