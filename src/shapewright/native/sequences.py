"""Sequences under way in native code, whose KV caches and states are updated in place."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from shapewright import dims
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.generation import LanguageModel, Sequences, Step
from shapewright.generation.rows import STARTS
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.nodes import Node
from shapewright.native.budget import require_room
from shapewright.native.caches import Caches, Stored
from shapewright.native.dispatch import Dispatcher
from shapewright.native.varying import Varying
from shapewright.runtime.memory import address, allocate


class Code(NamedTuple):
    """A step, compiled for every size."""

    step: Step
    varying: Varying
    stepping: Dispatcher
    context: Dispatcher | None


class NativeSequences(Sequences):
    """One batch. It owns its state, so several may share one piece of code."""

    def __init__(
        self,
        model: LanguageModel,
        code: Code,
        row_code: Callable[[], Code | None],
        fixed: Mapping[str, Array],
    ) -> None:
        self._model, self._code, self._row_code = model, code, row_code
        self._batch_size = model.signature.inputs[model.tokens].sizes[0]
        self._given = dict(fixed)
        self._constant: dict[str, Array] = {}  # the fixed inputs, and the context that they give
        self._states: dict[str, Array] = {}
        self._caches: list[Caches] = []
        self._values: dict[str, int] = {}
        self._starts: Array | None = None  # where each begins, if they differ in length
        self._past = self._batch = 0
        self._calling: _Calling | None = None

    @coding_memory_errors("generating")
    def feed(self, inputs: Mapping[str, Array]) -> Array:
        batch, left = inputs[self._model.tokens].shape
        if not self._batch:
            self._begin(inputs)
        if batch != self._batch:  # The network's batch is fixed, so these rows fill it by turns.
            inputs = {name: np.resize(x, (self._batch, left)) for name, x in inputs.items()}
        for chunk in self._model.chunks(inputs) if left > 1 else [inputs]:
            count = chunk[self._model.tokens].shape[1]
            left -= count
            logits = self._run(chunk, count, left)
        return logits.reshape(self._batch, -1)[:batch]

    def rewind(self, length: int) -> bool:
        count = self._past - length
        if self._starts is not None or (self._states and count and length):
            return False
        if length and not all(each.can_drop(count, length) for each in self._caches):
            return False
        for each in self._caches:
            each.held = each.held - count if length else 0
        self._past = length
        return True

    def copy(self, rows: Sequence[int]) -> Self | None:
        twin, rows = copy.copy(self), list(rows)
        if isinstance(self._batch_size, int):
            rows = np.resize(rows, self._batch).tolist()
        if rows != list(range(self._batch)):
            inputs = self._code.step.program.inputs.values()
            if not all(map(self._has_plain_batch, inputs)):
                return None
            twin._constant = {name: self._rows(name, x, rows) for name, x in self._constant.items()}
        twin._states = {name: self._rows(name, x, rows) for name, x in self._states.items()}
        if self._starts is not None:
            starts = self._starts[rows] - self._starts[rows].min()
            twin._past -= int(self._starts[rows].min())
            twin._starts = starts if starts.any() else None
        twin._caches = [each.gathered([(each, rows, twin._past)]) for each in self._caches]
        twin._set_batch(len(rows))
        return twin

    def join(self, others: Sequence[Self]) -> Self | None:
        parts = [self, *others]
        if self._states or self._constant or self._code.step is not self._model.step:
            return None
        caches = (self._code.step.program.inputs[name] for name in self._code.step.caches)
        if any(node.shape[0] != self._batch_size for node in caches):
            return None
        if any(part._starts is not None for part in parts) or not self._row_code():
            return None
        joined = copy.copy(self)
        joined._past = max(part._past for part in parts)
        joined._starts = np.repeat(
            [joined._past - x._past for x in parts], [x._batch for x in parts]
        )
        joined._caches = [
            alike[0].gathered(
                [(x, range(part._batch), x.needed) for x, part in zip(alike, parts, strict=True)]
            )
            for alike in zip(*(part._caches for part in parts), strict=True)
        ]
        joined._set_batch(len(joined._starts))
        return joined

    def _begin(self, inputs: Mapping[str, Array]) -> None:
        """Compute the context, and make the states."""
        model, step, batch = self._model, self._code.step, len(inputs[self._model.tokens])
        batch = self._batch_size if isinstance(self._batch_size, int) else batch
        ports, constant = model.signature.inputs, dict(self._given)
        for name, array in constant.items():
            if ports[name].sizes[:1] == (self._batch_size,) and len(array) != batch:
                constant[name] = np.resize(array, (batch, *array.shape[1:]))
        shapes = {name: (batch, x.shape[1]) for name, x in inputs.items()}
        values = model.signature.match(shapes | {name: x.shape for name, x in constant.items()})
        if step.context and self._code.context:
            symbols = self._code.context.module.signature.symbols
            call = self._code.context.at({name: values[name] for name in symbols})
            require_room(call)
            outputs = [_aligned(*each) for each in call.outputs]
            call.run([*(constant[name] for name in step.context.inputs), *outputs])
            constant |= zip(step.context.outputs, outputs, strict=True)
        values |= {each.name: 0 for sizes in step.occupancies.values() for each in sizes}
        by_window: dict[int, dict[str, Stored]] = defaultdict(dict)
        for name in step.states.values():
            node = step.program.inputs[name]
            shape = tuple(dims.typical(dims.evaluate(size, values)) for size in node.shape)
            if cache := step.caches.get(name):
                shape = shape[:-1] if cache.in_pages else shape
                stored = Stored(cache, NUMPY_DTYPES[node.dtype], shape, self._batch_axis(node))
                by_window[cache.window][name] = stored
            else:
                self._states[name] = np.zeros(shape, NUMPY_DTYPES[node.dtype])
        self._caches = [Caches(x, step.occupancies[n], batch) for n, x in by_window.items()]
        self._constant, self._values, self._batch = constant, values, batch

    def _set_batch(self, batch: int) -> None:
        self._batch, self._calling = batch, None
        if symbol := dims.as_symbol(self._batch_size):
            self._values = self._values | {symbol.name: batch}

    def _run(self, inputs: Mapping[str, Array], count: int, later: int) -> Array:
        code = self._code if self._starts is None else self._row_code()
        assert code
        values = self._values | {code.step.past: self._past}
        values[code.step.length] = count if self._starts is None else self._batch
        for each in self._caches:
            if each.make_room(count, later):
                self._calling = None
            values |= each.sizes(count)
        if self._calling is None:
            self._calling = _Calling(code, values, self._kept(), inputs)
        logits = self._calling(inputs, values)
        self._past += count
        for each in self._caches:
            each.held += count
        return logits

    def _kept(self) -> dict[str, Array]:
        kept = (
            self._constant | self._states | ({} if self._starts is None else {STARTS: self._starts})
        )
        return kept | {name: x for each in self._caches for name, x in each.arrays.items()}

    def _batch_axis(self, node: Node) -> int | None:
        """A fixed batch is known only by its place, which is first in all but a scan's carries."""
        if isinstance(self._batch_size, int):
            return 0 if node.shape[:1] == (self._batch_size,) else None
        return node.shape.index(self._batch_size) if self._batch_size in node.shape else None

    def _has_plain_batch(self, node: Node) -> bool:
        """Whether the batch has one axis to itself, or none."""
        symbols = dims.symbols_of(self._batch_size)
        sizes = [size for size in node.shape if dims.symbols_of(size) & symbols]
        return bool(symbols) and sizes in ([], [self._batch_size])

    def _rows(self, name: str, array: Array, rows: Sequence[int]) -> Array:
        axis = self._batch_axis(self._code.step.program.inputs[name])
        return array.copy() if axis is None else array.take(rows, axis)


class _Calling:
    """Calls a step with the same arrays, but for the new positions and their logits."""

    def __init__(
        self,
        code: Code,
        values: Mapping[str, int],
        kept: Mapping[str, Array],
        new: Mapping[str, Array],
    ) -> None:
        call = code.stepping.at(values)
        require_room(call._replace(outputs=call.outputs[:1]))
        assert call.executable
        self._executable, self._logits, self._varying = (
            call.executable,
            call.outputs[0],
            code.varying,
        )
        image = call.executable.image
        names = [
            code.step.states.get(port.name, port.name) for port in image.inputs + image.outputs
        ]
        self._kept, self._addresses = kept, [address(kept[x]) if x in kept else 0 for x in names]
        self._places, self._logits_place = {x: names.index(x) for x in new}, len(image.inputs)

    def __call__(self, inputs: Mapping[str, Array], values: Mapping[str, int]) -> Array:
        dense = {self._places[name]: np.ascontiguousarray(x) for name, x in inputs.items()}
        dense[self._logits_place] = logits = np.empty(*self._logits)
        for place, array in dense.items():
            self._addresses[place] = address(array)
        sizes = self._varying.sizes(self._executable.image.sizes, values)
        assert sizes is not None
        self._executable.run_at(self._addresses, sizes)
        return logits


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
