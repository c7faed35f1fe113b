"""Cuts runs of nodes out of a graph, and builds the graph that calls code in their place."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from shapewright.importers.aten.table import is_pick
from shapewright.importers.aten.tensors import example, is_dense, memory_order
from shapewright.importers.aten.translation import traced


class Cut(NamedTuple):
    inputs: Sequence[fx.Node]
    nodes: Sequence[fx.Node]
    outputs: Sequence[fx.Node]
    """Tensors, each in memory of its own."""
    replayed: Sequence[fx.Node] = ()
    """Views and sizes, which PyTorch takes afterwards. So results alias as in eager mode."""


def runs_between(nodes: Iterable[fx.Node], lacking: Container[fx.Node]) -> list[list[fx.Node]]:
    """Neighbours that are all lacking, or of which none is. A result stays with its operator."""
    runs: list[list[fx.Node]] = []
    homes: dict[fx.Node, list[fx.Node]] = {}
    for node in nodes:
        home = homes.get(node.all_input_nodes[0]) if is_pick(node) else None
        if home is None and not (runs and (node in lacking) == (runs[-1][0] in lacking)):
            runs.append([])
        homes[node] = home or runs[-1]
        homes[node].append(node)
    return runs


def cut_out(run: Sequence[fx.Node], wanted: Iterable[fx.Node]) -> Cut:
    """What gives the `wanted` nodes of a run. Constants are no inputs."""
    inside = set(run)
    bases = {node: _base(node, inside) for node in wanted if node in inside}
    aliases = Counter(bases.values())
    outputs = {
        node
        for node, base in bases.items()
        if base in inside and aliases[base] == 1 and _is_all_of(node, base)
    }
    replayed, pending = set(), list(bases.keys() - outputs)
    while pending:
        if (node := pending.pop()) not in inside or node in replayed:
            continue
        if _is_view(node) or not isinstance(traced(node), torch.Tensor):
            replayed.add(node)
            pending += node.all_input_nodes
        else:
            outputs.add(node)
    needed = ancestors(outputs, inside)
    nodes = [node for node in run if node in needed]
    used = dict.fromkeys(each for node in nodes for each in node.all_input_nodes)
    return Cut(
        [node for node in used if node not in inside and node.op != "get_attr"],
        nodes,
        [node for node in run if node in outputs],
        [node for node in run if node in replayed and node not in outputs],
    )


def ancestors(roots: Iterable[fx.Node], among: Container[fx.Node]) -> set[fx.Node]:
    """The roots and all that they are computed from, as far as those are `among` some nodes."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) in among and node not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _is_view(node: fx.Node) -> bool:
    source = node.all_input_nodes[0] if is_pick(node) else node
    return getattr(source.target, "is_view", False)


def _base(node: fx.Node, inside: Container[fx.Node]) -> fx.Node:
    while node in inside and _is_view(node):
        node = node.all_input_nodes[0]
    return node


def _is_all_of(view: fx.Node, base: fx.Node) -> bool:
    x, whole = traced(view), traced(base)
    if not isinstance(x, torch.Tensor):
        return False
    return example(x.numel()) == example(whole.numel()) and is_dense(x, memory_order(x))


class Rebuilt:
    """A new graph, with the inputs and the constants of a module."""

    def __init__(self, module: fx.GraphModule, inputs: Iterable[fx.Node] | None = None) -> None:
        self._module, self.graph = module, fx.Graph()
        self.copies: dict[fx.Node, fx.Node] = {}
        self.copy(module.graph.find_nodes(op="placeholder") if inputs is None else inputs)
        self.copy(module.graph.find_nodes(op="get_attr"))

    def copy(self, nodes: Iterable[fx.Node]) -> None:
        for node in nodes:
            self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)

    def call(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Iterable[fx.Node],
        outputs: Sequence[fx.Node],
        more: int = 0,
    ) -> list[fx.Node]:
        """`function` gives the `outputs`, and then some `more`, whose nodes are returned."""

        def native(*arguments: Any) -> Sequence[Any]:  # FX would look a method up by its name.
            return function(*arguments)

        call = self.graph.call_function(native, tuple(self.copies[x] for x in inputs))
        numbers = range(len(outputs) + more)
        picks = [self.graph.call_function(operator.getitem, (call, n)) for n in numbers]
        self.copies.update(zip(outputs, picks, strict=False))
        return picks[len(outputs) :]

    def finish(self, outputs: Any) -> fx.GraphModule:
        self.graph.output(fx.map_arg(outputs, lambda node: self.copies.get(node, node)))
        return fx.GraphModule(self._module, self.graph)
