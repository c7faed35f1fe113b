"""Grows networks that add up a hundred thousand terms or more."""

from __future__ import annotations

from random import Random
from typing import Any

from fuzzing.configs import Config
from fuzzing.growing import MAX_ELEMENTS, OPERATORS, Grower, rank_of
from shapewright.operators.ports import Port

SUMMING = (
    *("mean", "sum", "softmax", "log_softmax", "pool_tokens"),
    *("global_avg_pool1d", "global_avg_pool", "global_avg_pool3d"),
    *("adaptive_avg_pool1d", "adaptive_avg_pool", "adaptive_avg_pool3d"),
    *("instance_norm", "group_norm", "layer_norm", "rms_norm", "l2_norm", "grn"),
    # The gradients of these ones' weights are long sums.
    *("batch_norm", "linear", "conv1d", "conv", "prelu", "learned_scale"),
)


class LongGrower(Grower):
    def __init__(self, rng: Random, *, symbolic: bool) -> None:
        super().__init__(rng, large=False, symbolic=symbolic)
        self.wishes["B"] = 1

    def grow(self, first: str, length: int) -> Config:
        for name in [first, *self._rng.choices(SUMMING, k=length - 1)]:
            any(self._add(OPERATORS[name]) for _ in range(5))
        return self.config if self.config.steps else self.grow("mean", 1)

    def _shape(self, port: Port) -> tuple[Any, ...]:
        """One axis is narrow, and the others share all the elements that are allowed."""
        rng, rank = self._rng, rank_of(port) or self._rng.choice([3, 3, 4])
        narrow, width = rng.choice([1, 2]) if rank == 3 else 1, rng.choice([1, 1, 2, 3])
        side = (MAX_ELEMENTS / width) ** (1 / max(1, rank - 2))
        shape: list[Any] = ["B"]
        for axis in range(1, rank):
            extent = width if axis == narrow else int(side * rng.uniform(0.8, 1))
            if self._symbolic and axis != narrow:
                shape.append(f"S{len(self.wishes)}")
                self.wishes[shape[-1]] = extent
            else:
                shape.append(extent)
        return tuple(shape)
