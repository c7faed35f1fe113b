"""The small language and the budget that the course allows in its first week."""

from __future__ import annotations

import math
from collections.abc import Hashable

from shapewright.diagnostics import ShapewrightError, Source
from shapewright.ir.calls import caller_operands
from shapewright.ir.format.literals import read_literal
from shapewright.ir.format.syntax import Atom, Brackets, Token, bindings
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Program

MAX_BYTES = 4096
MAX_NODES = 99
MAX_EDGES = 299
MAX_COST = 999_999

_OPS = {"param", "call", "stack", "index", "cast", "where", "assert"}
_OPS |= {"add", "mul", "max", "div", "mod", "xor", "shl", "cmplt"}


def check_text(source: Source) -> None:
    """The rules that come before types: the size of the text and of its graph, and the ops."""
    _spend("bytes", len(source.text.encode()), MAX_BYTES)
    numbers: dict[tuple[Hashable, tuple[int, ...]], int] = {}
    names: dict[str, int] = {}

    def node(label: Hashable, operands: list[Atom]) -> int:
        return numbers.setdefault((label, tuple(map(atom, operands))), len(numbers))

    def atom(item: Atom) -> int:
        if isinstance(item, Brackets):
            return node(("stack",), item.items)
        return names[item.text] if item.text in names else node(repr(read_literal(item.text)), [])

    for binding in bindings(source):
        first, *operands = binding.atoms
        if isinstance(first, Token) and first.kind == "word" and read_literal(first.text) is None:
            if first.text not in _OPS:
                message = f"the first week has no op {first.text}"
                raise ShapewrightError("E_UIR_TYPE", message, span=first.span(source))
            if first.text == "param" and "addrspace" not in binding.attributes:
                message = "in the first week a param states its addrspace"
                fix = "add addrspace=ALU"
                raise ShapewrightError("E_UIR_TYPE", message, span=first.span(source), fix=fix)
            given = sorted(
                (k, v.text) for k, v in binding.attributes.items() if isinstance(v, Token)
            )
            names[binding.name.text] = node((first.text, *given), operands)
        else:
            names[binding.name.text] = atom(first)
    _spend("nodes", len(numbers), MAX_NODES)
    _spend("edges", sum(len(operands) for _, operands in numbers), MAX_EDGES)


def check_program(program: Program) -> None:
    """The rules about types, and the cost of running."""
    nodes = post_order(program.roots)
    for node in nodes:
        if rule := _broken_rule(node):
            message = f"in the first week, {rule}"
            raise ShapewrightError("E_UIR_TYPE", message, span=program.origins.get(node))
    body_costs: dict[Node, int] = {}

    def total(roots: list[Node]) -> int:
        scope = post_order(roots, caller_operands)
        params = [node for node in scope if node.op is Op.PARAM]
        limits = {node.attrs["limits"] for node in params} - {None}
        # In the text, a param's `[]` and its limits are nodes too.
        return sum(map(cost, scope)) + bool(params) + 2 * len(limits)

    def cost(node: Node) -> int:
        if node.op in (Op.CONST, Op.PARAM, Op.ASSERT):
            return 0
        if node.op is Op.CALL:
            return 1 + body_costs[node.operands[0]]
        return math.prod(size for size in node.shape if isinstance(size, int))

    for call in (node for node in nodes if node.op is Op.CALL):
        body_costs[call.operands[0]] = total([call.operands[0]])
    _spend("units of cost", total(program.roots), MAX_COST)


def _broken_rule(node: Node) -> str | None:
    if node.dtype not in (DType.I32, DType.BOOL, DType.VOID) or len(node.shape) > 1:
        return "values are i32 or bool, up to rank 1"
    if node.op in (Op.PARAM, Op.CALL) and node.shape:
        return f"a {node.op.value} is a scalar"
    if node.op is Op.ASSERT and node.operands[1].op is not Op.CONST:
        return "an assert compares a scalar with a literal"
    return None


def _spend(what: str, needed: int, allowed: int) -> None:
    if needed > allowed:
        message = f"the program has {needed:,} {what}, and the first week allows {allowed:,}"
        raise ShapewrightError("E_RESOURCE", message)
