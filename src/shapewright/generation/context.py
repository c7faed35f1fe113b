"""Takes out of a step what it would compute alike in every call, such as an encoder."""

from __future__ import annotations

from collections.abc import Collection

from shapewright.dims import Symbol
from shapewright.generation.axes import VIEWS
from shapewright.ir import build
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.passes import symbols_in
from shapewright.ir.program import Program


def split_context(
    step: Program, fixed: Collection[str], changing: Collection[Symbol]
) -> tuple[Program | None, Program]:
    """What follows from the `fixed` inputs alone, and the step that takes that as its last inputs.

    The sizes in `changing` differ from call to call, as do all other inputs.
    """
    sources = {name: node for name, node in step.inputs.items() if name in fixed}
    if not sources:
        return None, step
    in_context, in_call = set(sources.values()), set(step.inputs.values()) - {*sources.values()}
    for node in post_order(step.roots):
        if not in_call.isdisjoint(node.operands) or any(s in changing for s in symbols_in([node])):
            in_call.add(node)
        elif not in_context.isdisjoint(node.operands):
            in_context.add(node)

    def is_kept(node: Node) -> bool:
        """A view costs nothing, and a scalar may be an offset whose range was proved."""
        is_value = bool(node.shape) and not node.free and node.op not in (*VIEWS, Op.INPUT)
        return is_value and node in in_context

    rest = post_order(step.roots, lambda node: () if is_kept(node) else node.operands)
    kept = {f"context.{n}": node for n, node in enumerate(filter(is_kept, rest))}
    if not kept:
        return None, step
    given = {name: build.input(name, node.dtype, node.shape) for name, node in kept.items()}
    replaced = dict(zip(kept.values(), given.values(), strict=True))
    for root in step.roots:
        build.substitute(root, replaced)
    lean = step.with_nodes(replaced)
    return (
        Program(sources, kept, origins=step.origins),
        Program({**lean.inputs, **given}, lean.outputs, origins=lean.origins),
    )
