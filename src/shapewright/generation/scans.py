"""Gets the final state out of a scan, which by itself gives only what it emits."""

from __future__ import annotations

import math
from collections.abc import Mapping

from shapewright.ir import build
from shapewright.ir.nodes import Node, post_order
from shapewright.ir.tensor import Tensor, concat


def scan_with_last_carries(
    step: Node, emitted: Node, updates: Mapping[Node, Node]
) -> tuple[Node, dict[Node, Node]]:
    """The scan's result, and each carry's value after the last step.

    Each step emits its new carries too, in one vector. Values of another dtype need another scan.
    """
    wanted = list(dict.fromkeys([emitted, *updates.values()]))
    length = step.attrs["length"]
    stacked: dict[Node, Tensor] = {}
    for dtype in dict.fromkeys(node.dtype for node in wanted):
        alike = [node for node in wanted if node.dtype is dtype]
        counts = [math.prod(node.shape) for node in alike]
        joined = concat([Tensor(n).reshape(c) for n, c in zip(alike, counts, strict=True)], 0)
        rows = Tensor(_own_scan(step, joined.node, updates)).split(counts, 1)
        stacked |= dict(zip(alike, rows, strict=True))
    lasts = {
        carry: stacked[following].slice(0, length - 1, 1).reshape(carry.shape).node
        for carry, following in updates.items()
    }
    return stacked[emitted].reshape(length, *emitted.shape).node, lasts


def _own_scan(step: Node, emitted: Node, updates: Mapping[Node, Node]) -> Node:
    """A scan over a copy of the body, since a step belongs to one scan."""
    copies = {step: build.step(step.attrs["length"])}
    roots = [emitted, *updates, *updates.values()]
    for node in post_order(roots, lambda each: each.operands if each.free else ()):
        if node.free and node is not step:
            copies[node] = build.rebuild(node, [copies.get(x, x) for x in node.operands])
    pairs = [(copies[carry], copies.get(new, new)) for carry, new in updates.items()]
    return build.scan(copies[step], copies.get(emitted, emitted), pairs)
