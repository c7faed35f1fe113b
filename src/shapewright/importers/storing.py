"""Traces as bytes for the disk cache, so that a warm start reads no graph."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from shapewright.importers.code import Code, Compiler
from shapewright.importers.runner import Trace
from shapewright.ir.arrays import Array
from shapewright.module import Module

MAX_BYTES = 16 * 2**20
"""Weights that are not stored plainly in the model's files are copied into the cache."""


class Store(Protocol):
    """The files that weights are views of."""

    def place_of(self, array: Array) -> object | None: ...

    def array_at(self, place: Any) -> Array: ...


def dump_traces(traces: Sequence[Trace], store: Store) -> bytes | None:
    """None if they are too large, or call a function that cannot be pickled."""
    from shapewright.module.text import to_json

    file, numbers = io.BytesIO(), dict[Code, int]()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> object:
            if file.tell() > MAX_BYTES:
                raise pickle.PicklingError
            if isinstance(value, np.ndarray) and (place := store.place_of(value)):
                return "array", place
            if not isinstance(value, Code):
                return None
            if value in numbers:
                return "code", numbers[value]
            numbers[value] = len(numbers)
            value.text = value.text or to_json(value.module)
            return "new code", (value.module.outline, value.text, value.weights, value.varying)

    try:
        Pickler(file).dump(list(traces))
    except (pickle.PicklingError, AttributeError):  # The latter is for a local function.
        return None
    return file.getvalue() if file.tell() <= MAX_BYTES else None


def load_traces(data: bytes, store: Store, compiler: Compiler) -> list[Trace]:
    """`data` is from the user's own cache, which holds machine code too, and is trusted as that."""
    codes: list[Code] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, identity: Any) -> object:
            kind, fields = identity
            if kind == "array":
                return store.array_at(fields)
            if kind == "code":
                return codes[fields]
            outline, text, weights, varying = fields
            module = Module.deferred(outline, functools.partial(_parsed, text))
            codes.append(compiler.shared(module, weights, varying))
            codes[-1].text = text
            return codes[-1]

    traces: list[Trace] = Unpickler(io.BytesIO(data)).load()
    return traces


def _parsed(text: str) -> Module:
    from shapewright.module.text import from_json

    return from_json(text)
