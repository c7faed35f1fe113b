"""Replaces calls by their bodies, and says beforehand how large that makes a graph."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import cache

from shapewright.ir import build
from shapewright.ir.limits import Limits
from shapewright.ir.nodes import Node, Op, post_order

_Application = tuple[Node, tuple[Node, ...]]
_Copying = Generator[_Application, Node, dict[Node, Node]]


def caller_operands(node: Node) -> tuple[Node, ...]:
    """The operands that are in the same scope as `node`: all but the body of a call."""
    return node.operands[1:] if node.op is Op.CALL else node.operands


def check_expansion(roots: Sequence[Node], limits: Limits) -> None:
    """Refuse if inlining could make more nodes than the limit, without making any."""
    sizes: dict[Node, int] = {}

    def inlined_size(scope: Sequence[Node]) -> int:
        nodes = post_order(scope, caller_operands)
        size = len(nodes) + sum(sizes[node.operands[0]] for node in nodes if node.op is Op.CALL)
        limits.check("nodes", size, "inlining the calls")
        return size

    walked = 0
    for node in post_order(roots):
        if node.op is Op.CALL and (body := node.operands[0]) not in sizes:
            sizes[body] = inlined_size([body])
            walked += len(post_order([body], caller_operands))
            limits.check("nodes", walked, "inlining the calls")
    if sizes:
        inlined_size(roots)


def inline(
    roots: Sequence[Node], opaque: Callable[[Node], bool] = lambda node: False
) -> dict[Node, Node]:
    """Map each node under `roots`, outside bodies, to one without calls. `opaque` ones stay."""

    @cache
    def nodes_of(body: Node) -> list[Node]:
        return post_order([body], caller_operands)

    def copy(nodes: list[Node], arguments: tuple[Node, ...] | None) -> _Copying:
        copies: dict[Node, Node] = {}
        for node in nodes:
            if opaque(node):
                copies[node] = node
                continue
            operands = tuple(copies[operand] for operand in caller_operands(node))
            if node.op is Op.CALL:
                copies[node] = yield node.operands[0], operands
            elif node.op is Op.PARAM and arguments is not None:
                copies[node] = arguments[node.attrs["slot"]]
            else:
                copies[node] = build.rebuild(node, operands)
        return copies

    # Each copy pauses at a call, so that nested calls use this stack and not Python's.
    results: dict[_Application, Node] = {}
    paused: list[tuple[_Copying, _Application]] = []
    running = copy(post_order(roots, caller_operands), None)
    answer: Node | None = None
    while True:
        try:
            wanted = next(running) if answer is None else running.send(answer)
        except StopIteration as finished:
            copies: dict[Node, Node] = finished.value
            if not paused:
                return copies
            running, wanted = paused.pop()
            results[wanted] = copies[wanted[0]]
        answer = results.get(wanted)
        if answer is None:
            paused.append((running, wanted))
            running = copy(nodes_of(wanted[0]), wanted[1])
