"""Random floats, from a key of `values.random_key`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from shapewright.dims import Size
from shapewright.importers.dtypes import Dtype, carrier
from shapewright.ir.composites.randomness import random_bits
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor


def uniform(key: Tensor, shape: Sequence[Size], dtype: Dtype) -> Tensor:
    """From 0 up to but without 1, in steps that `dtype` holds exactly."""
    steps = 2 << ml_dtypes.finfo(dtype).nmant  # type: ignore[no-untyped-call]
    draws = random_bits(key, shape=tuple(shape)) % steps
    narrow = draws if dtype == np.float64 else draws.cast(DType.I32)
    return narrow.cast(carrier(dtype)) * (1 / steps)


def normal(key: Tensor, shape: Sequence[Size], dtype: Dtype) -> Tensor:
    """By Box and Muller's transform, in float32 at the least."""
    draws = uniform(key, (2, *shape), dtype if dtype == np.float64 else np.dtype(np.float32))
    return ((1 - draws[0]).log() * -2).sqrt() * (draws[1] * math.tau).cos()
