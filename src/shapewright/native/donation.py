"""Lets the results of `jit` overwrite the arguments that a caller has given up."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import pairwise

from shapewright.ir.arrays import Array
from shapewright.ir.nodes import Node, Type
from shapewright.runtime.memory import address, zeros_like
from shapewright.runtime.target import CACHE_LINE


def pair_up(outputs: Mapping[str, Node], donated: Mapping[str, Node]) -> dict[str, str]:
    """For each output, the first input of its type that is left, if any.

    So state that comes back in the order in which it went in stays where it is.
    """
    waiting: dict[Type, deque[str]] = defaultdict(deque)
    for name, node in donated.items():
        waiting[node.dtype, node.shape].append(name)
    return {
        name: alike.popleft()
        for name, node in outputs.items()
        if (alike := waiting[node.dtype, node.shape])
    }


def overwritable(donated: Sequence[Array], others: Sequence[Array]) -> Sequence[Array]:
    """The arrays themselves if they are aligned, writeable and overlap nothing; or else copies.

    Copies come back as the results, so a loop makes them only once.
    """
    if not donated:
        return donated
    spans = [(address(each), each.nbytes) for each in donated]
    is_fit = all(each.flags.writeable for each in donated)
    is_fit &= not any(start % CACHE_LINE for start, _ in spans)
    # An array that is passed twice and only read overlaps nothing that is written.
    spans = sorted([*spans, *{(address(each), each.nbytes) for each in others}])
    if is_fit and all(start + size <= after for (start, size), (after, _) in pairwise(spans)):
        return donated
    _, copies = zeros_like(dict(enumerate(donated)))
    for number, copy in copies.items():
        copy[...] = donated[number]
    return list(copies.values())
