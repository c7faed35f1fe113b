"""The usual losses, each as its mean."""

from __future__ import annotations

import math
from typing import Any

from shapewright.ir.composites.activations import softplus
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.composites.declaration import require
from shapewright.ir.nodes import DType, Shape
from shapewright.ir.tensor import Tensor, arange, scalar, where
from shapewright.tensor.functional import asarray

IGNORE_INDEX = -100


def class_axis(rank: int) -> int:
    """Where the classes lie in logits of this rank."""
    return rank - 1 if rank <= 3 else 1


def without_classes(logits: Shape) -> Shape:
    axis = class_axis(len(logits))
    return logits[:axis] + logits[axis + 1 :]


def cross_entropy(
    logits: Tensor,
    target: Any,
    *,
    class_weights: Any = None,
    ignore_index: int = IGNORE_INDEX,
    label_smoothing: float = 0.0,
) -> Tensor:
    """PyTorch's, of integer classes. They lie on the last axis up to rank 3, and else on axis 1.

    A class that is out of range gives NaN.
    """
    logits, target = asarray(logits), asarray(target)
    require(
        logits.rank and target.dtype.is_integer and target.shape == without_classes(logits.shape),
        f"cross_entropy needs an integer class for each row of {logits}, not {target}",
    )
    require(
        0 <= label_smoothing <= 1, f"label_smoothing must be from 0 to 1, not {label_smoothing}"
    )
    target, classes = target.cast(DType.I64), logits.shape[class_axis(logits.rank)]
    weights = None if class_weights is None else asarray(class_weights).cast(logits.dtype)
    loss = unchecked_cross_entropy(logits, target, weights, ignore_index, label_smoothing)
    is_wrong = ((target < 0) | (target >= classes)) & _counts(target, ignore_index)
    return loss + where(is_wrong, math.nan, 0.0).sum().cast(loss.dtype)


def unchecked_cross_entropy(
    output: Tensor, target: Tensor, weights: Tensor | None, ignore_index: int, smoothing: float
) -> Tensor:
    logits = output.moveaxis(class_axis(output.rank), -1)
    shifted = logits - logits.max(-1, keepdim=True).detach()
    is_right = equal(arange(logits.shape[-1]), target.unsqueeze(-1))
    expected, counts = where(is_right, shifted, 0).sum(-1), _counts(target, ignore_index)
    normaliser = shifted.exp().sum(-1).log()
    if weights is None:
        if smoothing:
            expected = expected * (1 - smoothing) + shifted.mean(-1) * smoothing
        # As in PyTorch, a batch in which nothing counts gives NaN.
        return where(counts, normaliser - expected, 0).sum() / counts.cast(logits.dtype).sum()
    classes = logits.shape[-1:]
    require(weights.shape == classes, f"class_weights needs {classes[0]} numbers, not {weights}")
    own = where(is_right, weights, 0).sum(-1)
    losses = (normaliser - expected) * own
    if smoothing:
        uniform = normaliser * weights.mean() - (shifted * weights).mean(-1)
        losses = losses * (1 - smoothing) + uniform * smoothing
    return where(counts, losses, 0).sum() / where(counts, own, 0).sum()


def binary_cross_entropy(logits: Tensor, target: Any, *, class_weights: Any = None) -> Tensor:
    """Of logits and probabilities, or one number for all. The weights are those of 0 and of 1."""
    logits = asarray(logits)
    if not isinstance(target, int | float):
        target = asarray(target).cast(logits.dtype)
        require(target.shape in ((), logits.shape), f"the target must be shaped like {logits}")
    positive: Tensor = softplus(-logits) * target
    negative: Tensor = softplus(logits) * (1 - target)
    if class_weights is None:
        return (positive + negative).mean()
    weights = asarray(class_weights).cast(logits.dtype)
    require(weights.shape == (2,), f"class_weights needs 2 numbers, for 0 and 1, not {weights}")
    return (positive * weights[1] + negative * weights[0]).mean()


def _counts(target: Tensor, ignore_index: int) -> Tensor:
    return ~equal(target, scalar(ignore_index, DType.I64))
