"""Passes that fix a program's symbols, or leave it fewer kinds of op."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import Expr, Size, Symbol, bounds, substitute, symbols_of
from shapewright.ir import build
from shapewright.ir.calls import inline
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.nodes import RECIPE_MATH, Node, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.recipes import expand_recipe


def symbols_in(nodes: list[Node]) -> list[Symbol]:
    """The symbols in the shapes and attributes of `nodes`, in order of name."""
    found: set[Symbol] = set()
    pending: list[object] = [(node.shape, *node.attrs.values()) for node in nodes]
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, Expr):
            found |= symbols_of(value)
    return sorted(found)


def bind(program: Program, values: Mapping[str, Size]) -> Program:
    """Replace the symbols that `values` names, and check what could not be checked without them."""
    if not values:
        return program

    def substituted(size: Size) -> Size:
        known = {each: values[each.name] for each in symbols_of(size) if each.name in values}
        for each, value in known.items():
            low, high = bounds(value)
            if high < each.low or low > each.high:
                message = f"{each.name} = {value} is outside its range, {each.low} to {each.high}"
                raise ShapewrightError("E_CONSTRAINT", message)
        return substitute(size, known)

    replaced: dict[Node, Node] = {}
    empty: dict[Node, ShapewrightError] = {}  # A margin may vanish. Only its use is an error.
    for node in post_order(program.roots):
        operands = [replaced[operand] for operand in node.operands if operand not in empty]
        causes = [empty[operand] for operand in node.operands if operand in empty]
        try:
            if not causes or (node.op is Op.CONCAT and operands):
                replaced[node] = build.resize(node, operands, substituted)
            elif node.results or 0 in (shape := tuple(map(substituted, node.shape))):
                empty[node] = causes[0]
            elif node.op is Op.PAD or (node.op is Op.REDUCE and node.attrs["op"] is Op.ADD):
                replaced[node] = build.full(node.attrs.get("value", 0), node.dtype, shape)
            else:
                raise causes[0]
        except InvalidProgramError as error:
            given = ", ".join(f"{name} = {value}" for name, value in values.items())
            message = f"with {given}, {error.message}"
            empty[node] = ShapewrightError("E_CONSTRAINT", message, span=program.origins.get(node))
            if not node.results and 0 not in map(substituted, node.shape):
                raise empty[node] from None
    for root in program.roots:
        if root in empty:
            raise empty[root]
    return program.with_nodes(replaced)


def inline_calls(program: Program) -> Program:
    """Leave no call."""
    return program.with_nodes(inline(program.roots))


def expand_recipes(program: Program) -> Program:
    """Leave no `exp2`, `log2`, `sqrt` or `sin`."""
    return _expand(program, expand_recipe)


def expand_composites(
    program: Program, keep: Container[str] = (), reassociates: bool = False
) -> Program:
    """Leave no composite but those named in `keep`. `reassociates` is as for `decompose`."""
    return _expand(program, lambda node: _decomposition(node, keep, reassociates))


def to_primitives(program: Program) -> Program:
    """Leave no call, composite or recipe."""
    ops = {node.op for node in post_order(program.roots)}
    if Op.CALL in ops:
        program = inline_calls(program)
    if Op.COMPOSITE in ops or not ops.isdisjoint(RECIPE_MATH):
        program = _expand(program, lambda node: _decomposition(node) or expand_recipe(node))
    return program


def _decomposition(
    node: Node, keep: Container[str] = (), reassociates: bool = False
) -> Node | None:
    if node.op is not Op.COMPOSITE or node.attrs["name"] in keep:
        return None
    from shapewright.ir.composites import decompose  # Most .uir programs never need them.

    return decompose(node, reassociates)


def _expand(program: Program, expansion: Callable[[Node], Node | None]) -> Program:
    """Replace nodes, also within what replaces them. New nodes come from where the old one did."""
    replaced: dict[Node, Node] = {}
    finished: set[Node] = set()
    origins: dict[Node, Span] = {}

    def unfinished_operands(node: Node) -> tuple[Node, ...]:
        return () if node in finished or node in replaced else node.operands

    def visit(roots: list[Node], inherited: Span | None) -> None:
        for node in post_order(roots, unfinished_operands):
            if node in replaced:
                continue
            result = node
            if node not in finished:
                origin = program.origins.get(node, inherited)
                result = build.rebuild(node, [replaced[operand] for operand in node.operands])
                if expanded := expansion(result):
                    visit([expanded], origin)  # As deep as composites nest, not as the graph.
                    result = replaced[expanded]
                if origin:
                    origins.setdefault(result, origin)
                finished.add(result)
            replaced[node] = result

    visit(program.roots, None)
    return replace(program.with_nodes(replaced), origins=origins)
