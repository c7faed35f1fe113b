"""Examples that are ready for a network, split into those to learn from and those held out."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from shapewright import dims
from shapewright.data import images, numerals, targets
from shapewright.data.columns import Category, lookalikes
from shapewright.data.names import shown
from shapewright.data.preparation import Preparation
from shapewright.data.sources import Source
from shapewright.data.streams import Rows, blocks_of
from shapewright.diagnostics import ShapewrightError, counted
from shapewright.ir.arrays import Array
from shapewright.plan import Plan, format_shape

# Without it, the split would draw what `default_rng(seed)` does, and so sort data that was made so.
_OWN_STREAM = int.from_bytes(b"rows")


@dataclass(frozen=True)
class Examples:
    """The `rows` of some arrays. With a `recipe`, the lone input holds pictures as bytes."""

    inputs: list[Rows]
    target: Rows | None
    rows: Array
    recipe: images.Recipe | None

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, positions: Array) -> tuple[list[Array], Array | None]:
        target = None if self.target is None else self.target[self.rows[positions]]
        return self.inputs_at(positions), target

    def inputs_at(
        self, positions: Array, vary: Callable[[Array, int], Array] | None = None
    ) -> list[Array]:
        """`vary` changes a picture, given the number of its row."""
        rows = self.rows[positions]
        inputs = [array[rows] for array in self.inputs]
        if self.recipe is None:
            return inputs
        pixels = np.stack(list(map(vary, inputs[0], rows.tolist()))) if vary else inputs[0]
        return [images.normalised(pixels, self.recipe)]


@dataclass(frozen=True)
class Dataset:
    """`digest` identifies the examples, however their files are named or formatted."""

    training: Examples
    validation: Examples
    preparation: Preparation
    loss: str
    notes: list[str]
    digest: str


def digest_of(arrays: Iterable[Rows]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.name}{array.shape}".encode())
        for block in blocks_of(array):
            digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def shuffled(count: int, seed: int, turn: int) -> Array:
    """A permutation that depends on nothing else, so that a position in it can be resumed.

    NumPy keeps a generator's raw bits the same from release to release, unlike its shuffles.
    """
    return np.argsort(np.random.PCG64([_OWN_STREAM, turn, seed]).random_raw(count), kind="stable")


def prepare(
    source: Source,
    plan: Plan,
    *,
    loss: str | None,
    held_out: float | Source,
    seed: int,
    known: Preparation,
) -> Dataset:
    """Fit `source` to the network. `held_out` is a fraction of it, or other data."""
    if isinstance(held_out, Source) and type(held_out) is not type(source):
        problem = f"it is another kind of data than {source.path}, so it cannot be prepared alike"
        raise held_out.fault(problem, "give two tables, two .npz files, two texts or two folders")
    source.cut_for(plan)
    fraction = 0 if isinstance(held_out, Source) else held_out
    held = max(1, round(fraction * source.count)) if fraction else 0
    if held >= source.count:
        problem = f"{counted(source.count, 'example')} would leave none to train on"
        raise source.fault(problem, "give more data, or a smaller --validation")
    held_rows, rows = map(np.sort, np.split(shuffled(source.count, seed, 0), [held]))

    preparation = source.fit(plan, rows, known)
    training, output = _unlabelled(source, plan, preparation, rows)
    loss = loss or targets.usual_loss(source, output)
    preparation = targets.fit_target(source, loss, output, rows, preparation, known)
    training = replace(training, target=targets.encoded_target(source, loss, output, preparation))
    validation = replace(training, rows=held_rows)
    notes = [*source.notes, *_slips(source, preparation)]
    contents = source.contents(training.inputs)
    if isinstance(held_out, Source):
        held_out.cut_for(plan)
        held_out.class_names = held_out.class_names or source.class_names
        validation, output = _unlabelled(held_out, plan, preparation, np.arange(held_out.count))
        target = targets.encoded_target(held_out, loss, output, preparation)
        validation, notes = replace(validation, target=target), notes + held_out.notes
        contents += held_out.contents(validation.inputs)
    return Dataset(training, validation, preparation, loss, notes, digest_of(contents))


def _unlabelled(
    source: Source, plan: Plan, preparation: Preparation, rows: Array
) -> tuple[Examples, tuple[int, ...]]:
    """The inputs, checked against the network, and the shape of one example's output."""
    examples = Examples(source.inputs(plan, preparation), None, rows, preparation.image)
    batch = plan.input_shape[0]
    if len(plan.outputs) > 1 or any(
        port.shape[:1] != (batch,) for port in (*plan.inputs.values(), *plan.outputs.values())
    ):
        message = "training needs one output, and the batch as the first axis of it and each input"
        raise ShapewrightError("E_UNSUPPORTED", message)
    if isinstance(batch, int):
        message = f"the network's batch size is fixed at {batch}, and training varies it"
        raise ShapewrightError("E_UNSUPPORTED", message, fix="write B for it; set --batch-size")
    inputs, _ = examples.batch(np.zeros(1, np.int64))
    try:
        sizes = plan.match({name: a.shape for name, a in zip(plan.inputs, inputs, strict=True)})
    except ShapewrightError as error:
        found = ", ".join(format_shape((source.count, *array.shape[1:])) for array in inputs)
        raise source.fault(f"its {found} does not fit: {error.message}", error.fix) from None
    (port,) = plan.outputs.values()
    return examples, tuple(dims.typical(dims.evaluate(size, sizes)) for size in port.sizes[1:])


def _slips(source: Source, preparation: Preparation) -> Iterable[str]:
    named = [(c.name, c.values) for c in preparation.columns if isinstance(c, Category)]
    for name, values in (*named, (source.target_name, preparation.classes)):
        if alike := lookalikes(values):
            yield f"in {name!r}, {shown(alike)} are spelled differently, so they count as different"
    classes = preparation.classes
    if gaps := [name for name in classes if name.isalpha() and numerals.is_missing(name)]:
        yield f"in {source.target_name!r}, {gaps[0]!r} is a class; only an empty cell is missing"
    is_numbered = classes and not targets.named_classes(source)
    if is_numbered and len(classes) > max(source.count // 2, targets.MOST_NUMBERED_CLASSES):
        yield (
            f"{source.target_name!r} is taken as {len(classes):,} classes, for "
            f"{counted(source.count, 'example')}; if it is a quantity, give --loss mse"
        )
