"""Translates the nodes of an ATen graph, each by its entry, and checks what the entry gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._ops import OpOverload

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size
from shapewright.importers.aten import operators as operators
from shapewright.importers.aten.table import ENTRIES, Entry, Site, is_pick, name_of
from shapewright.importers.aten.tensors import constant, example, is_symbolic, numpy_dtype
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, equal, unsupported
from shapewright.ir.tensor import Tensor

# The traced result already says what these ask for.
_IMPLIED = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})


def traced(node: fx.Node) -> Any:
    """What PyTorch knows of a node's result: tensors without data, and symbolic numbers."""
    return node.meta.get("val")


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple):
        for each in nested:
            yield from leaves(each)
    else:
        yield nested


class Translation:
    """What each node stands for in the trace that is under way."""

    def __init__(self) -> None:
        self.known: dict[fx.Node, Any] = {}
        self.sizes: dict[object, Size] = {}
        """By PyTorch's expression for each."""

    def __getitem__(self, node: fx.Node) -> Any:
        if node.op == "get_attr" and node not in self.known:
            self.known[node] = constant(attrgetter(str(node.target))(node.graph.owning_module))
        return _current(self.known[node])

    def size(self, size: int | torch.SymInt) -> Size:
        """An expression that has not been met becomes a symbol."""
        if not is_symbolic(size):
            return example(size)
        if (expression := size.node.expr) not in self.sizes:
            value, name = example(size), f"s{len(self.sizes)}"
            self.sizes[expression] = tracer().sizes.new(name, value) if value > 0 else value
        return tracer().sizes.simplified(self.sizes[expression])

    def name_sizes(self, traced: Sequence[int | torch.SymInt], own: Sequence[Size]) -> None:
        """State what PyTorch's expressions stand for. One that recurs gives a guard."""
        for size, ours in zip(traced, own, strict=True):
            if is_symbolic(size):
                equal(self.sizes.setdefault(size.node.expr, ours), ours)

    def translate(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            name = tracer().sizes.asker = name_of(node.target)
            try:
                self.known[node] = self._apply(node, name)
            except ShapewrightError as error:
                raise error.replace(node=f"{name} {node.name!r}") from None

    def _apply(self, node: fx.Node, name: str) -> Any:
        positional, named = fx.map_arg(_arguments(node), self.__getitem__)
        if is_pick(node):
            return positional[0][positional[1]]
        entry, expected = ENTRIES[name], traced(node)
        tensors = [each for each in leaves(expected) if isinstance(each, torch.Tensor)]
        if tensors and all(map(_is_empty, tensors)):
            return self._checked(None, expected, entry)
        operands = leaves([positional, [*named.values()]])
        if not entry.empties and any(isinstance(x, Value) and x.is_empty for x in operands):
            raise unsupported("an empty operand")
        named = {key: x for key, x in named.items() if key not in _IMPLIED}
        if unknown := [key for key, x in named.items() if key not in entry.keywords and x]:
            raise unsupported(f"the argument {unknown[0]}")
        named = {key: x for key, x in named.items() if key in entry.keywords}
        if "node" in entry.keywords:
            dtype = numpy_dtype(tensors[0].dtype) if tensors else np.dtype(np.int64)
            named["node"] = Site(name.removeprefix("python.").partition(".")[0], dtype, node)
        return self._checked(entry.function(*positional, **named), expected, entry)

    def _checked(self, result: Any, expected: Any, entry: Entry) -> Any:
        """In PyTorch's dtype. A shape that is not PyTorch's is refused."""
        if isinstance(expected, list | tuple):
            pairs = zip(result or [None] * len(expected), expected, strict=True)
            return [self._checked(*pair, entry) for pair in pairs]
        if not isinstance(expected, torch.Tensor):
            return result
        dtype = numpy_dtype(expected.dtype)
        if _is_empty(expected):
            return Value.empty(list(map(self.size, expected.shape)), dtype)
        if result is None:
            return None
        tensor: Tensor = result.tensor if isinstance(result, Value) else result
        tensor = tensor if expected.ndim else tensor.reshape()
        value = (Value(tensor, dtype) if entry.exact else Value.rounded(tensor, dtype)).settled()
        pairs = zip(value.shape, expected.shape, strict=False)
        agrees = all(equal(own, size) for own, size in pairs if isinstance(size, int))
        if value.rank != expected.ndim or not agrees:
            raise unsupported(f"a result of the shape {list(expected.shape)}")
        value = value.settled()
        for own, size in zip(value.shape, expected.shape, strict=True):
            if is_symbolic(size):
                self.sizes.setdefault(size.node.expr, own)
        return value


def _is_empty(tensor: torch.Tensor) -> bool:
    return 0 in map(example, tensor.shape)


def _current(known: Any) -> Any:
    """In terms of the symbols that remain."""
    if isinstance(known, Value):
        return known.settled()
    return tracer().sizes.simplified(known) if isinstance(known, Expr) else known


def _arguments(node: fx.Node) -> tuple[list[Any], dict[str, Any]]:
    """By position as far as the schema allows, and with its defaults filled in."""
    positional, named = list(node.args), dict(node.kwargs)
    formals = node.target._schema.arguments if isinstance(node.target, OpOverload) else []
    for formal in formals[len(positional) :]:
        value = named.pop(formal.name, formal.default_value)
        if formal.kwarg_only:
            named[formal.name] = value
        else:
            positional.append(value)
    return positional, named
