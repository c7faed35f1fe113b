"""Finds the nodes that the table can't translate, and decomposes those for which that helps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx

from shapewright.diagnostics import ShapewrightError
from shapewright.importers.aten.table import ENTRIES, is_pick, name_of, wanted_results
from shapewright.importers.aten.tensors import example, numpy_dtype
from shapewright.importers.aten.translation import Translation, leaves, traced
from shapewright.importers.dtypes import carrier
from shapewright.importers.stages import ENTROPY
from shapewright.importers.tracing import Tracer
from shapewright.importers.values import Value, unsupported
from shapewright.ir.tensor import placeholder

_MAX_DEPTH = 8
"""Of decompositions within each other."""

Lacking = dict[fx.Node, str]
"""Each node's operator, with the reason if it has an entry."""


def new_tracer() -> Tracer:
    """One that has only shapes."""
    return Tracer({ENTROPY: np.zeros((), np.int64)}, None)


def calls_in(graph: fx.Graph) -> Iterator[fx.Node]:
    return (node for node in graph.nodes if node.op == "call_function")


def cover(module: fx.GraphModule) -> Lacking:
    """Rewrite a graph in terms of the table, as far as PyTorch's decompositions reach it.

    A node stays whole unless all that it decomposes into can be translated.
    """
    return _Survey().cover(module.graph, _MAX_DEPTH)


class _Survey:
    """Layers repeat, so each kind of node is tried once."""

    def __init__(self) -> None:
        self._reasons: dict[Hashable, str | None] = {}
        self._decompositions: dict[Hashable, fx.Graph | None] = {}

    def cover(self, graph: fx.Graph, depth: int) -> Lacking:
        lacking: Lacking = {}
        for node in list(calls_in(graph)):
            if node._erased:
                continue
            if is_pick(node):
                if (source := node.all_input_nodes[0]) in lacking or source.op != "call_function":
                    lacking[node] = lacking.get(source, name_of(node.target))
                continue
            kind = _kind_of(node)
            if kind not in self._reasons:
                self._reasons[kind] = why_lacking(node)
            if (reason := self._reasons[kind]) is None:
                continue
            if kind not in self._decompositions:
                graphs = (_decomposed(node, each) for each in _decompositions_of(node.target))
                covered = (each for each in graphs if each and not self.cover(each, depth - 1))
                self._decompositions[kind] = next(covered, None) if depth else None
            if parts := self._decompositions[kind]:
                _inline(parts, node)
            else:
                lacking[node] = reason
        return lacking


def _kind_of(node: fx.Node) -> Hashable:
    def summary(each: fx.Node) -> Any:
        x = traced(each)
        if isinstance(x, torch.Tensor):
            is_strided = x.layout is torch.strided
            x = x.dtype, x.device, x.shape, is_strided and (x.stride(), x.storage_offset())
        return node.all_input_nodes.index(each), x

    return node.target, wanted_results(node), str(fx.map_arg((node.args, node.kwargs), summary))


def why_lacking(node: fx.Node) -> str | None:
    name, translation = name_of(node.target), Translation()
    label = str(node.target) if isinstance(node.target, OpOverload) else name.partition(".")[2]
    label = label.removesuffix(".default")
    for each in leaves([traced(x) for x in (node, *node.all_input_nodes)]):
        if isinstance(each, torch.Tensor) and each.device.type != "cpu":
            return f"tensors on the device {each.device.type}"
    if name not in ENTRIES:
        return label
    try:
        with new_tracer().active():
            for number, each in enumerate(node.all_input_nodes):
                translation.known[each] = _stand_in(traced(each), number, translation)
            for each in leaves(traced(node)):
                _stand_in(each, 0, Translation())
            translation.translate([node])
    except ShapewrightError as error:
        return f"{label} ({error.message})"
    return None


def _stand_in(x: Any, number: int, translation: Translation) -> Any:
    if isinstance(x, torch.Tensor) and x.layout is torch.strided:
        shape, dtype = list(map(translation.size, x.shape)), numpy_dtype(x.dtype)
        if 0 in shape:
            return Value.empty(shape, dtype)
        return Value(placeholder(f"operand {number}", shape, carrier(dtype)), dtype)
    if isinstance(x, torch.SymInt | int):
        return translation.size(x)
    if isinstance(x, torch.SymBool):
        return bool(example(x))  # type: ignore[arg-type]
    if x is not None:
        raise unsupported(f"a {getattr(x, 'layout', type(x).__name__)}")
    return None


def _decompositions_of(target: Any) -> Iterator[Callable[..., Any]]:
    """The one in PyTorch's table may end in `prims` that ours lacks, so eager mode's comes next."""
    if isinstance(target, OpOverload) and not target._schema.is_mutable:
        if target in decomposition_table:
            yield decomposition_table[target]
        if target._can_decompose():
            yield target.decompose


def _decomposed(node: fx.Node, function: Callable[..., Any]) -> fx.Graph | None:
    """A graph of the node's inputs, one level down."""
    inputs = node.all_input_nodes
    mode = detect_fake_mode(list(leaves([traced(each) for each in (node, *inputs)])))
    if mode is None:
        return None

    def apply(*operands: Any) -> Any:
        given = dict(zip(inputs, operands, strict=True))
        positional, named = fx.map_arg((node.args, node.kwargs), given.__getitem__)
        result = function(*positional, **named)
        if result is NotImplemented:
            raise NotImplementedError
        return list(leaves(result))

    # Decompositions refuse what they don't cover with errors of every kind.
    with contextlib.suppress(Exception), mode, enable_python_dispatcher(), torch.no_grad():
        operands = [
            x.detach() if isinstance(x := traced(each), torch.Tensor) else x for each in inputs
        ]
        module = make_fx(apply)(*operands)
        if any(
            getattr(each.target, "_schema", None) and each.target._schema.is_mutable
            for each in module.graph.nodes
        ):
            module = make_fx(torch.func.functionalize(module))(*operands)
        graph: fx.Graph = module.graph
        graph.eliminate_dead_code()
        results = zip(leaves(graph.output_node().args[0]), leaves(traced(node)), strict=True)
        if not graph.find_nodes(op="get_attr", sort=False) and all(
            _fits(*each) for each in results
        ):
            return graph
    return None


def _fits(result: fx.Node | None, expected: Any) -> bool:
    if result is None or not isinstance(expected, torch.Tensor):
        return result is expected
    found = traced(result)
    return bool(found.dtype == expected.dtype and str(found.shape) == str(expected.shape))


def _inline(parts: fx.Graph, node: fx.Node) -> None:
    """Each result goes through a copy, which keeps the strides that its users were traced with."""
    graph = node.graph
    copies = dict(zip(parts.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        results = list(leaves(graph.graph_copy(parts, copies)))
        is_single = not isinstance(traced(node), list | tuple)
        for old in [node] if is_single else list(node.users):
            new = results[0 if is_single else old.args[1]]  # type: ignore[index]
            if new is not None and not getattr(node.target, "is_view", False):
                new = graph.call_function(torch.ops.aten.clone.default, (new,))
                new.meta = old.meta
            old.replace_all_uses_with(new)
            graph.erase_node(old)
    if not is_single:
        graph.erase_node(node)
