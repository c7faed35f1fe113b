"""Operators that draw random numbers. A seed repeats our sequence, not another runtime's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shapewright import tensor
from shapewright.dims import Size
from shapewright.importers.draws import normal, uniform
from shapewright.importers.dtypes import Dtype, carrier
from shapewright.importers.onnx.table import operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, invalid, is_empty, random_key
from shapewright.tensor import DType, Tensor, full, where

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def _key(seed: float | None) -> Tensor:
    return random_key(None if seed is None else int(np.float32(seed).view(np.int32)))


def _uniform(shape: Sequence[Size], seed: float | None, dtype: Dtype) -> Tensor:
    return uniform(_key(seed), shape, dtype)


def _blank(like: Value | None, shape: Sequence[int] | None, dtype: int | None) -> Value:
    """A value with the shape and dtype of the result."""
    kind = like.dtype if like and dtype is None else dtype_of(dtype or 0)
    if not carrier(kind).is_float:
        raise invalid(f"it gives floats, not {kind.name}")
    return Value.full(like.shape if like else shape or (), Value.of(0, kind))


@operator("RandomUniform", "RandomUniformLike", uint64=True)
def random_uniform(
    like: Value | None = None,
    *,
    low: float,
    high: float,
    shape: tuple[int, ...] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> Value:
    blank = _blank(like, shape, dtype)
    draws = _uniform(blank.tensor.shape, seed, blank.dtype)
    return Value.rounded(draws * (high - low) + low, blank.dtype)


@operator("RandomNormal", "RandomNormalLike", uint64=True)
def random_normal(
    like: Value | None = None,
    *,
    mean: float,
    scale: float,
    shape: tuple[int, ...] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> Value:
    blank = _blank(like, shape, dtype)
    draws = normal(_key(seed), blank.tensor.shape, blank.dtype)
    return Value.rounded(draws * scale + mean, blank.dtype)


@operator("Bernoulli")
def bernoulli(chances: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    drawn = _uniform(chances.tensor.shape, seed, _FLOAT64) < chances.tensor.cast(DType.F64)
    return Value(drawn, chances.dtype if dtype is None else dtype_of(dtype))


@operator("Multinomial")
def multinomial(logits: Value, *, dtype: int, sample_size: int, seed: float | None = None) -> Value:
    """The greatest logit, after Gumbel noise is added, has each class's probability."""
    if logits.rank != 2:
        raise invalid(f"it needs a row of logits for each sample, not {logits}")
    if is_empty([logits.shape[0], sample_size]):
        return Value.empty([logits.shape[0], sample_size], dtype_of(dtype))
    batch, classes = logits.tensor.shape
    noise = -(-_uniform((batch, sample_size, classes), seed, _FLOAT64).log()).log()
    scores = logits.tensor.cast(DType.F64).unsqueeze(1) + noise
    return Value(tensor.argmax(scores, axis=-1), dtype_of(dtype))


@operator("Dropout")
def dropout(
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
) -> tuple[Value | Tensor, Tensor]:
    if training_mode is None or not training_mode.item():
        return x, full(x.tensor.shape, True, DType.BOOL)
    chance = (ratio or Value.of(0.5, np.float32)).tensor.reshape().cast(x.tensor.dtype)
    is_kept = _uniform(x.tensor.shape, seed, _FLOAT32).cast(chance.dtype) >= chance
    return x.tensor * where(is_kept, 1 / (1 - chance), 0), is_kept
