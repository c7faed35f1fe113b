"""Cuts a traced graph into modules."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from shapewright import dims
from shapewright.diagnostics import Span
from shapewright.importers.raising import raise_composites
from shapewright.importers.sizes import Sizes
from shapewright.ir import build
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.passes import bind, symbols_in
from shapewright.ir.program import Program
from shapewright.module import Guard, Module

_VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SHRINK, Op.WINDOW, Op.FLIP})


def cone(roots: Iterable[Node], stored: Collection[Node]) -> list[Node]:
    """What computing `roots` takes, down to and with the nodes that are `stored`."""
    return post_order(roots, lambda node: () if node in stored else node.operands)


def dependent(roots: Iterable[Node], stored: Collection[Node]) -> set[Node]:
    """The nodes of that cone which follow from some node that is `stored`."""
    found: set[Node] = set()
    for node in cone(roots, stored):
        if node in stored or not found.isdisjoint(node.operands):
            found.add(node)
    return found


def worth_storing(
    wanted: Sequence[Node], live: Iterable[Node], stored: Collection[Node]
) -> list[Node]:
    """What is computed on the way to `wanted`, and would be computed again for `live`."""
    computed = dependent(wanted, stored)

    def is_kept(node: Node) -> bool:
        source = node.operands[0] if node.op is Op.RESULT else node
        is_value = node.dtype is not DType.VOID and not node.free
        return source in computed and is_value and node.op not in _VIEWS

    reached = post_order(live, lambda n: () if n in stored or is_kept(n) else n.operands)
    return [node for node in reached if node not in stored and is_kept(node)]


def cut(
    inputs: Mapping[str, Node],
    outputs: Mapping[str, Node],
    sizes: Sizes,
    origins: Mapping[Node, Span],
    weights: Mapping[str, Array],
) -> tuple[Module, list[str]]:
    """The module from `inputs` to `outputs`, and the symbols that it takes witnesses of."""
    ports = {name: build.input(name, node.dtype, node.shape) for name, node in inputs.items()}
    replaced = {inputs[name]: port for name, port in ports.items()}
    results = {name: build.substitute(node, replaced) for name, node in outputs.items()}
    spans = {new: origins[old] for old, new in replaced.items() if old in origins}
    program = bind(Program(ports, results, origins=spans), sizes.replaced)
    program = raise_composites(program, weights)
    program = _with_merged_axes_staged(program)
    symbols = symbols_in(post_order(program.roots))
    axes = {size for node in program.inputs.values() for size in node.shape}
    unseen = [each for each in symbols if each.expr not in axes]
    witnesses = {
        f"size {s.name}": build.input(f"size {s.name}", DType.BOOL, [s.expr]) for s in unseen
    }
    program = replace(program, inputs={**program.inputs, **witnesses})
    module = Module.of(program, _guards_about(symbols, sizes))
    return module, [each.name for each in unseen]


def _with_merged_axes_staged(program: Program) -> Program:
    """Fused, padding, cutting or joining an axis that merges free ones would divide by a size.

    Generic code cannot do that. Relative attention skews its scores in this way, and detectors join
    the cells of several grids.
    """

    def staged(node: Node) -> Node | None:
        if node.op is Op.CONCAT:
            axis = node.attrs["axis"]
            parts = [build.stage(x) if _is_product(x.shape[axis]) else x for x in node.operands]
            return build.rebuild(node, parts)
        if node.op not in (Op.PAD, Op.SHRINK) or node.operands[0].op is not Op.RESHAPE:
            return None
        merged, *offsets = node.operands
        changed = [old for old, new in zip(merged.shape, node.shape, strict=True) if old != new]
        if all(isinstance(size, int) or size in merged.operands[0].shape for size in changed):
            return None
        return build.rebuild(node, [build.stage(merged), *offsets])

    return program.with_nodes(build.rewrite(program.roots, staged))


def _is_product(size: dims.Size) -> bool:
    return not isinstance(size, int) and any(len(monomial) > 1 for monomial in size.terms)


def _guards_about(symbols: Collection[dims.Symbol], sizes: Sizes) -> list[Guard]:
    guards = (each._replace(size=sizes.simplified(each.size)) for each in sizes.guards)
    return [g for g in guards if (own := dims.symbols_of(g.size)) and own.issubset(symbols)]
