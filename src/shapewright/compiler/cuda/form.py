"""Checks that a program has kernel form: the host launches kernels, and computes nothing."""

from __future__ import annotations

from dataclasses import replace

from shapewright.compiler.kernels.facts import Facts, Scope, values_used
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.nodes import DType, Node, Op, post_order
from shapewright.ir.program import Block, Loop, Program, statements


def axis_of(loop: Loop) -> str:
    return str(loop.counter.attrs["axis"])


def kernel_form(program: Program) -> list[Loop]:
    """The `global` and `device` loops at the top level. Asserts are ignored, with their loads."""
    if named := [*program.inputs, *program.weights, *program.outputs]:
        message = f"a GPU program works on buffers alone, but this one has {named[0]!r}"
        raise ShapewrightError("E_UNSUPPORTED", message)
    loops = [item for item in program.body if not (isinstance(item, Node) and item.op is Op.LOAD)]
    grids = _grids(program, tuple(loops), ("global", "device"))
    facts, written = Facts(replace(program, asserts={})), {*program.bindings.values()}
    for grid in grids:
        inside = statements((grid,))
        scopes: set[Scope] = {node for node in inside if node.op is Op.RANGE}
        for node in post_order(inside, values_used):
            if facts.scopes[node] in scopes:
                is_allowed = node.op is not Op.RANGE or node.operands[0].op is Op.CONST
            else:  # What sugar makes of a literal, as `sub %x 1` does, counts as one.
                is_sugar = node not in written and node.op is not Op.LOAD
                is_allowed = node in facts.literals or is_sugar or _is_device_index(node)
            if not is_allowed:
                fix = "make it depend on one of the kernel's ranges, or write a literal"
                raise _host_work(program, node, "this would be computed on the host", fix)
    return [loop for loop in loops if isinstance(loop, Loop)]


def _grids(program: Program, block: Block, axes: tuple[str, ...]) -> list[Loop]:
    grids: list[Loop] = []
    for item in block:
        if isinstance(item, Node):
            raise _host_work(program, item, f"this {item.op.value} would run on the host")
        if axis_of(item) not in axes:
            raise _host_work(program, item.counter, "this loop would run on the host")
        grids += [item] if axis_of(item) == "global" else _grids(program, item.body, ("global",))
    return grids


def _is_device_index(node: Node) -> bool:
    is_arithmetic = node.op in (Op.ADD, Op.MUL) and node.dtype is DType.I32 and bool(node.free)
    return node.op is Op.RANGE or is_arithmetic


def _host_work(
    program: Program, node: Node, what: str, fix: str = "move it into a global loop"
) -> ShapewrightError:
    message = f"{what}, but on a GPU all work must lie in global loops"
    return ShapewrightError("E_UNSUPPORTED", message, span=program.origins.get(node), fix=fix)
