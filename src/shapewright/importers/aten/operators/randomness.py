"""Random draws. Each call's key comes from PyTorch's generator, but the numbers are ours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shapewright.dims import Size
from shapewright.importers.aten.operands import Operand, converted, stretched
from shapewright.importers.aten.table import Site, operator
from shapewright.importers.draws import normal, uniform
from shapewright.importers.values import Value, broadcast, random_key
from shapewright.ir.composites.randomness import random_mask
from shapewright.tensor import DType, Tensor, full


@operator("native_dropout")
def dropout(x: Value, p: float, is_training: bool | None) -> list[Tensor]:
    if is_training is False:
        return [x.tensor, full(x.shape, True, DType.BOOL)]
    kept = random_mask(random_key(), x.shape, 1 - p)
    return [dropout_backward(x, Value(kept), 1 / (1 - p) if p < 1 else 0), kept]


@operator("native_dropout_backward")
def dropout_backward(g: Value, mask: Value, scale: float) -> Tensor:
    values, kept = broadcast(g, mask)
    return values * (kept.cast(values.dtype) * scale)


@operator("bernoulli.default|p|Tensor")
def bernoulli(x: Value, p: Operand | None = None) -> Tensor:
    if isinstance(p, int | float):
        return random_mask(random_key(), x.shape, p)
    chances = stretched(converted(x if p is None else p, np.dtype(np.float32)), x.shape)
    return uniform(random_key(), x.shape, np.dtype(np.float32)) < chances


@operator("rand", "randn", "rand_like", "randn_like")
def draw(like: Value | Sequence[Size], *, node: Site) -> Tensor:
    shape = like.shape if isinstance(like, Value) else like
    return (normal if node.name.startswith("randn") else uniform)(random_key(), shape, node.dtype)


@operator("uniform")
def uniform_between(x: Value, low: float, high: float) -> Tensor:
    return uniform(random_key(), x.shape, x.dtype) * (high - low) + low


@operator("normal_functional")
def normal_around(x: Value, mean: float, deviation: float) -> Tensor:
    return normal(random_key(), x.shape, x.dtype) * deviation + mean
