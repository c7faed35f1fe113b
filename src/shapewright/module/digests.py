"""Identifies a program by its structure, in the same way in every process."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Mapping

import numpy as np

from shapewright.dims import Expr, symbols_of
from shapewright.ir.composites import COMPOSITES
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.program import Loop, Program


def digest_of(program: Program) -> str:
    """A SHA-256 of the graph, its interface, and the source lines that its kernels will carry."""
    nodes = post_order(program.roots)
    numbers = {node: number for number, node in enumerate(nodes)}

    def plain(value: object) -> object:
        """`value` in built-in types, whose text is exact."""
        if type(value) in (int, str):
            return value
        match value:
            case tuple():
                return [plain(item) for item in value]
            case Node():
                return "node", numbers.get(value)
            case Expr():
                return "size", str(value), sorted(map(repr, symbols_of(value)))
            case float():
                return struct.pack("<d", value)  # NaNs differ, though their texts do not.
            case Mapping():
                return {name: plain(item) for name, item in value.items()}
            case Loop():
                return "loop", plain((value.counter, value.body, value.private))
            case np.ndarray():
                return value.dtype.str, hashlib.sha256(value.tobytes()).digest()
        return value

    interface = program.inputs, program.outputs, program.buffers, program.body, program.asserts
    digest = hashlib.sha256(repr(plain(interface)).encode())
    digest.update(repr((sorted(program.late), sorted(program.parameters))).encode())
    for node in nodes:
        span, operands = program.origins.get(node), [numbers[each] for each in node.operands]
        attributes = [(name, plain(node.attrs[name])) for name in sorted(node.attrs)]
        kind = node.op.value, node.dtype.value, plain(node.shape)
        digest.update(repr((kind, operands, attributes, span and span.line)).encode())
    return digest.hexdigest()


def builtin_composites() -> set[str]:
    return {
        name
        for name, each in COMPOSITES.items()
        if each.decomposition.__module__.startswith("shapewright.")
    }


def has_user_composites(program: Program) -> bool:
    """Such a node has only a name: its decomposition and its gradient are the user's functions."""
    names = {node.attrs["name"] for node in post_order(program.roots) if node.op is Op.COMPOSITE}
    return not names <= builtin_composites()
