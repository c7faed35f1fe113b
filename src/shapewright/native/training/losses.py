"""The losses: what each computes, and which targets it takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shapewright.diagnostics import ShapewrightError, closest, listed
from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import MAX_SIZE
from shapewright.ir.arrays import Array
from shapewright.ir.composites.activations import softplus
from shapewright.ir.composites.arithmetic import equal
from shapewright.ir.nodes import DType, Shape
from shapewright.ir.tensor import Tensor, arange, placeholder, scalar, where
from shapewright.native.arrays import as_input, from_dlpack

TARGET = "step.target"
IGNORE_INDEX = -100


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

    def of(self, output: Tensor, target: Tensor) -> Tensor:
        logits = output.moveaxis(class_axis(output.rank), -1)
        shifted = logits - logits.max(-1, keepdim=True).detach()
        is_right = equal(arange(logits.shape[-1]), target.unsqueeze(-1))
        expected = where(is_right, shifted, 0).sum(-1)
        if smoothing := self.label_smoothing:
            expected = expected * (1 - smoothing) + shifted.mean(-1) * smoothing
        counts = ~equal(target, scalar(self.ignore_index, DType.I64))
        losses = where(counts, shifted.exp().sum(-1).log() - expected, 0)
        # As in PyTorch, a batch in which nothing counts gives NaN.
        return losses.sum() / counts.cast(DType.F32).sum()

    def target(self, output: Shape) -> Tensor:
        if len(output) < 2:
            message = "cross_entropy needs an output with an axis of classes, such as [B, 10]"
            raise ShapewrightError("E_ARGUMENT", message)
        return placeholder(TARGET, _without_classes(output), DType.I64)

    def checked(self, given: Any, output: tuple[int, ...]) -> Array:
        given = from_dlpack(_present(given), "target")
        if isinstance(given, np.ndarray) and given.dtype.kind in "iu" and given.itemsize < 8:
            given = given.astype(np.int64)
        target = _shaped(as_input(given, DType.I64, "target"), _without_classes(output), output)
        classes = output[class_axis(len(output))]
        if target.view(np.uint64).max() >= classes:  # Negative numbers read as huge ones.
            wrong = ((target < 0) | (target >= classes)) & (target != self.ignore_index)
            allowed = f"classes lie in 0..{classes - 1}, and {self.ignore_index} is ignored"
            _refuse_any(wrong, target, allowed)
        return target


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    activation = "sigmoid"

    def of(self, output: Tensor, target: Tensor) -> Tensor:
        return (softplus(-output) * target + softplus(output) * (1 - target)).mean()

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


def loss_named(name: Any, ignore_index: Any, label_smoothing: Any) -> Loss:
    kind = LOSSES.get(_LONG_NAMES.get(name, name)) if isinstance(name, str) else None
    if kind is None:
        near = closest(str(name), LOSSES)
        fix = f"did you mean {near}?" if near else f"there are {listed(list(LOSSES))}"
        raise ShapewrightError("E_ARGUMENT", f"there is no loss {name!r:.60}", fix=fix)
    options = CrossEntropy(
        checked_number("ignore_index", ignore_index, int, least=-MAX_SIZE, most=MAX_SIZE),
        checked_number("label_smoothing", label_smoothing, float, least=0, most=1),
    )
    if kind is CrossEntropy:
        return options
    if options != CrossEntropy():
        option = "label_smoothing" if options.label_smoothing else "ignore_index"
        raise ShapewrightError("E_ARGUMENT", f"{option} is for cross_entropy, not {name}")
    return kind()


def class_axis(rank: int) -> int:
    """Where the classes lie in an output of this rank."""
    return rank - 1 if rank <= 3 else 1


def _without_classes(output: Shape) -> Shape:
    axis = class_axis(len(output))
    return output[:axis] + output[axis + 1 :]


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
