"""The losses: what each computes, and which targets it takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shapewright.diagnostics import ShapewrightError, closest, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE
from shapewright.ir.arrays import Array, storable
from shapewright.ir.nodes import DType, Shape
from shapewright.ir.tensor import Tensor, placeholder
from shapewright.native.arrays import as_input, from_dlpack
from shapewright.tensor.functional import asarray
from shapewright.tensor.losses import (
    IGNORE_INDEX,
    binary_cross_entropy,
    class_axis,
    unchecked_cross_entropy,
    without_classes,
)

TARGET = "step.target"

OwnLoss = Callable[[Any, Any], Any]
"""A user's function of the output and the target."""


@dataclass(frozen=True)
class Loss(ABC):
    """By default a loss takes float targets of the output's shape."""

    activation: ClassVar[str | None] = None
    """The composite that the loss applies to the output itself."""

    @abstractmethod
    def of(self, output: Tensor, target: Tensor) -> Tensor:
        """The mean loss."""

    def target(self, output: Shape) -> Tensor:
        """The input that holds the targets."""
        return placeholder(TARGET, output)

    def checked(self, given: Any, output: tuple[int, ...]) -> Array:
        """A caller's targets as a dense array, if they suit an output of this shape."""
        return _shaped(as_input(_present(given), DType.F32, "target"), output, output)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    activation = "softmax"
    ignore_index: int = IGNORE_INDEX
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None

    def of(self, output: Tensor, target: Tensor) -> Tensor:
        weights = None if self.class_weights is None else asarray(self.class_weights)
        options = self.ignore_index, self.label_smoothing
        return unchecked_cross_entropy(output, target, weights, *options)

    def target(self, output: Shape) -> Tensor:
        if len(output) < 2:
            message = "cross_entropy needs an output with an axis of classes, such as [B, 10]"
            raise ShapewrightError("E_ARGUMENT", message)
        return placeholder(TARGET, without_classes(output), DType.I64)

    def checked(self, given: Any, output: tuple[int, ...]) -> Array:
        given = from_dlpack(_present(given), "target")
        if isinstance(given, np.ndarray) and given.dtype.kind in "iu" and given.itemsize < 8:
            given = given.astype(np.int64)
        target = _shaped(as_input(given, DType.I64, "target"), without_classes(output), output)
        classes = output[class_axis(len(output))]
        if target.view(np.uint64).max() >= classes:  # Negative numbers read as huge ones.
            wrong = ((target < 0) | (target >= classes)) & (target != self.ignore_index)
            allowed = f"classes lie in 0..{classes - 1}, and {self.ignore_index} is ignored"
            _refuse_any(wrong, target, allowed)
        return target


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    activation = "sigmoid"
    class_weights: tuple[float, ...] | None = None

    def of(self, output: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy(output, target, class_weights=self.class_weights)

    def checked(self, given: Any, output: tuple[int, ...]) -> Array:
        target = super().checked(given, output)
        _refuse_any(~((target >= 0) & (target <= 1)), target, "probabilities lie in 0..1")
        return target


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    def of(self, output: Tensor, target: Tensor) -> Tensor:
        return ((output - target) ** 2).mean()


@dataclass(frozen=True)
class MeanAbsoluteError(Loss):
    def of(self, output: Tensor, target: Tensor) -> Tensor:
        return abs(output - target).mean()


@dataclass(frozen=True)
class Mean(Loss):
    """The network computes its own loss."""

    def of(self, output: Tensor, target: Tensor) -> Tensor:
        return output.mean()

    def target(self, output: Shape) -> Tensor:
        return placeholder(TARGET, ())

    def checked(self, given: Any, output: tuple[int, ...]) -> Array:
        if given is not None:
            fix = "make it an input of the network, or choose another loss"
            raise ShapewrightError("E_BINDING", 'the loss "mean" takes no target', fix=fix)
        return np.zeros((), np.float32)


LOSSES: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": BinaryCrossEntropy,
    "mse": MeanSquaredError,
    "l1": MeanAbsoluteError,
    "mean": Mean,
}
_LONG_NAMES = {
    "binary_cross_entropy_with_logits": "binary_cross_entropy",
    "bce_with_logits": "binary_cross_entropy",
    "mean_squared_error": "mse",
    "mse_loss": "mse",
    "l1_loss": "l1",
}


def loss_for(
    given: Any, ignore_index: Any, label_smoothing: Any, class_weights: Any
) -> Loss | OwnLoss:
    """The loss that a trainer was given, by its name or as a function."""
    options = CrossEntropy(
        checked_number("ignore_index", ignore_index, int, least=-MAX_SIZE, most=MAX_SIZE),
        checked_number("label_smoothing", label_smoothing, float, least=0, most=1),
        None if class_weights is None else _checked_weights(class_weights),
    )
    kind = None if callable(given) else _kind_named(given)
    if kind is CrossEntropy:
        return options
    allowed = ["class_weights"] if kind is BinaryCrossEntropy else []
    for option, value in vars(options).items():
        if value != getattr(CrossEntropy, option) and option not in allowed:
            other = given if kind else "a function, which can pass it to sw.tensor.cross_entropy"
            raise ShapewrightError("E_ARGUMENT", f"{option} is for cross_entropy, not {other}")
    if kind is BinaryCrossEntropy:
        return BinaryCrossEntropy(options.class_weights)
    loss: Loss | OwnLoss = kind() if kind else given
    return loss


def _kind_named(name: Any) -> type[Loss]:
    kind = LOSSES.get(_LONG_NAMES.get(name, name)) if isinstance(name, str) else None
    if kind is None:
        near = closest(str(name), LOSSES)
        fix = f"did you mean {near}?" if near else f"there are {listed(list(LOSSES))}"
        raise ShapewrightError("E_ARGUMENT", f"there is no loss {name!r:.60}", fix=fix)
    return kind


def _checked_weights(given: Any) -> tuple[float, ...]:
    weights, _ = storable(given, "class_weights")
    if weights.ndim != 1:
        raise ShapewrightError("E_ARGUMENT", "class_weights must hold one number for each class")
    return tuple(checked_number("each of class_weights", w, float, least=0) for w in weights)


def _present(given: Any) -> Any:
    if given is None:
        raise ShapewrightError("E_BINDING", "this loss needs a target")
    return given


def _shaped(target: Array, wanted: Shape, output: Shape) -> Array:
    if target.shape != wanted:
        raise ShapewrightError(
            "E_RUNTIME",
            f"for an output of shape {list(output)}, the target must have shape {list(wanted)}, "
            f"not {list(target.shape)}",
        )
    return target


def _refuse_any(wrong: Array, target: Array, allowed: str) -> None:
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        raise ShapewrightError("E_RUNTIME", f"target{place} is {target[*place]}", fix=allowed)
