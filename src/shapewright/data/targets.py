"""Chooses a loss for the data's target, and puts the target in the form that this loss takes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from shapewright.data.columns import Quantity, indices_of
from shapewright.data.names import shown
from shapewright.data.preparation import Preparation
from shapewright.data.sources import Source, converted
from shapewright.data.sources.table import TableFile
from shapewright.data.streams import Rows, Stream
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.ir.arrays import Array
from shapewright.plan import format_shape
from shapewright.tensor.losses import IGNORE_INDEX, class_axis

CLASSES, BINARY, SQUARED = "cross_entropy", "binary_cross_entropy", "mse"

# A column with more whole numbers than this is taken as a quantity, if nothing else says.
MOST_NUMBERED_CLASSES = 20

Sizes = tuple[int, ...]


def output_row(source: Source, loss: str | None) -> list[int]:
    """The shape of one example's output, for a definition that leaves it open."""
    target = source.target
    if target is None:
        return [1]
    if _is_one_hot(target) or not (loss == CLASSES or (loss is None and _suggests_classes(source))):
        return [*(target.shape[1:] or [1])]
    if math.prod(target.shape[1:]) == 1:
        return [len(source.class_names) or _distinct_classes(target)]
    row = [*target.shape[1:]]
    count = len(source.class_names) or int(converted(target, "int64", str(source.path)).max()) + 1
    row.insert(class_axis(target.ndim + 1) - 1, count)
    return row


def usual_loss(source: Source, output: Sizes) -> str:
    """The loss that suits the target and one example's `output`."""
    target = source.target
    assert target is not None
    if math.prod(target.shape[1:]) != math.prod(output) or _is_one_hot(target):
        return CLASSES
    return BINARY if _is_names(target) or np.isin(target, (0, 1)).all() else SQUARED


def fit_target(
    source: Source, loss: str, output: Sizes, rows: Array, inputs: Preparation, known: Preparation
) -> Preparation:
    """`inputs`, with the classes' names or the target's scale."""
    target = source.target
    if target is None:
        return inputs
    if loss == CLASSES or (loss == BINARY and math.prod(output) == 1):
        count = 2 if loss == BINARY else _class_count(source, output)
        return replace(inputs, classes=_class_names(source, loss, count, known.classes))
    if loss != BINARY and isinstance(source, TableFile) and not _is_names(target):
        own = Quantity.fitted(source.target_name, target[rows])
        is_known = known.target is not None and known.target.name == own.name
        return replace(inputs, target=known.target if is_known else own)
    return inputs


def encoded_target(source: Source, loss: str, output: Sizes, prepared: Preparation) -> Rows | None:
    if source.target is None:
        return None
    encoded = _encoded(source, loss, output, prepared)
    if source.whole_target is None:
        return encoded
    return Stream.of(
        source.count, lambda rows: _encoded(source.with_target_rows(rows), loss, output, prepared)
    )


def named_classes(source: Source) -> list[str]:
    """The classes, if the target gives one for each example by name."""
    target = source.target
    if source.class_names or target is None or math.prod(target.shape[1:]) > 1:
        return list(source.class_names)
    return _labels(np.unique(target)) if _is_names(target) else []


def _encoded(source: Source, loss: str, output: Sizes, prepared: Preparation) -> Array:
    target = source.target
    assert target is not None
    if loss == CLASSES:
        count, axis = _class_count(source, output), class_axis(len(output) + 1) - 1
        if target.shape[1:] == output and _is_one_hot(target):
            return np.asarray(target.argmax(1), np.int64)
        indices = _class_indices(source, prepared.classes, count)
        return _reshaped(source, indices, output[:axis] + output[axis + 1 :], output)
    if loss == BINARY and prepared.classes and not _is_probability(target, prepared.classes):
        target = _class_indices(source, prepared.classes, 2)
    if _is_names(target):
        problem = f"{source.target_name!r} holds names, and the loss {loss} takes numbers"
        raise source.fault(problem, f"use --loss {CLASSES}")
    values = converted(target, "float32", f"{source.path}: {source.target_name}")
    if loss == BINARY and not _is_probability(values, ()):
        raise source.fault(f"the loss {loss} takes targets from 0 to 1", f"use --loss {SQUARED}")
    values = prepared.target.scaled(target) if prepared.target else values
    return _reshaped(source, values, output, output)


def _distinct_classes(target: Array) -> int:
    """How many values there are. Among indices, the one that is ignored needs no output."""
    values = np.unique(target)
    return len(values) - (len(values) > 2 and _are_indices(values, len(values) - 1))


def _class_count(source: Source, output: Sizes) -> int:
    count = output[class_axis(len(output) + 1) - 1] if output else 1
    if count < 2:
        raise source.fault(
            f"the output, {format_shape(('B', *output))}, has no scores for two classes or more",
            "a classifier needs examples of two classes, and an output for each",
        )
    return count


def _class_names(source: Source, loss: str, count: int, known: tuple[str, ...]) -> tuple[str, ...]:
    """Whole numbers that can index the outputs do. Other labels are sorted, one for each output."""
    target = source.target
    assert target is not None
    if source.class_names and len(source.class_names) != count:
        problem = f"there are {len(source.class_names)} names of classes, for {count} outputs"
        raise source.fault(problem)
    if source.class_names:
        return source.class_names
    if math.prod(target.shape[1:]) > 1:
        return ()
    labels = _labels(np.unique(target))
    if len(known) == count and (indices_of(labels, known) >= 0).all():
        return known
    if _are_indices(target, count) or (loss == BINARY and _is_probability(target, ())):
        return tuple(map(str, range(count)))
    if len(labels) == 1:
        problem = f"{source.target_name!r} is {shown(labels)} in every example"
        raise source.fault(problem, "a classifier needs examples of two classes")
    if len(labels) != count:
        raise source.fault(
            f"{source.target_name!r} has {counted(len(labels), 'value')}, {shown(labels)}, "
            f"but the network tells {count} classes apart",
            f"correct the labels, or give --output B,{len(labels)}; a quantity takes --output B,1",
        )
    return tuple(labels)


def _class_indices(source: Source, names: tuple[str, ...], count: int) -> Array:
    target = source.target
    assert target is not None
    is_named = names and not source.class_names and names != tuple(map(str, range(count)))
    if _is_names(target) or (is_named and not _is_one_hot(target)):
        indices = indices_of(_labels(target.ravel()), names).reshape(target.shape)
        is_stray = indices < 0
    else:
        indices = converted(target, "int64", f"{source.path}: {source.target_name}")
        is_stray = ((indices < 0) | (indices >= count)) & (indices != IGNORE_INDEX)
    if is_stray.any():
        at = np.unravel_index(is_stray.argmax(), target.shape)
        classes = shown(names) if names else f"0 to {count - 1}"
        label = _labels(target[at].reshape(1))[0]
        message = f"{source.place(int(at[0]))}: {label!r} is not one of the classes, {classes}"
        raise ShapewrightError("E_DATA", message)
    return indices


def _reshaped(source: Source, target: Array, row: Sizes, output: Sizes) -> Array:
    """Axes of one element may come and go, as between `[N]` and `[N, 1]`."""
    if [n for n in target.shape[1:] if n != 1] != [n for n in row if n != 1]:
        raise source.fault(
            f"{source.target_name!r} is {format_shape((source.count, *target.shape[1:]))}, "
            f"but for the output {format_shape(('B', *output))} "
            f"this loss takes {format_shape((source.count, *row))}",
            "choose another --loss, or change the network's output",
        )
    return target.reshape(len(target), *row)


def _labels(values: Array) -> list[str]:
    if _is_names(values):
        return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.tolist()]
    return [f"{value:.15g}" for value in values.tolist()]


def _suggests_classes(source: Source) -> bool:
    target = source.target
    assert target is not None
    if target.dtype.kind != "f":
        return _is_names(target) or target.ndim == 1 or target.dtype.kind == "i"
    is_whole = target.ndim == 1 and bool((target == np.round(target)).all())
    return is_whole and len(np.unique(target)) <= min(MOST_NUMBERED_CLASSES, len(target) // 2)


def _is_names(target: Array) -> bool:
    return target.dtype.kind in "US"


def _is_one_hot(target: Array) -> bool:
    if target.ndim != 2 or target.shape[1] < 2 or _is_names(target):
        return False
    return bool(np.isin(target, (0, 1)).all() and (target.sum(1) == 1).all())


def _is_probability(target: Array, names: tuple[str, ...]) -> bool:
    """Whether the target is already a probability of the second class."""
    if _is_names(target) or names not in ((), ("0", "1")):
        return False
    return bool(((target >= 0) & (target <= 1)).all())


def _are_indices(target: Array, count: int) -> bool:
    return not _is_names(target) and bool(np.isin(target, [*range(count), IGNORE_INDEX]).all())
