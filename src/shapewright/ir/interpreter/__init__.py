"""The NumPy interpreter: the meaning of a program, against which compiled code is tested."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import Array, checked_arguments
from shapewright.ir.collector import collector_paused
from shapewright.ir.interpreter import machine
from shapewright.ir.interpreter.values import Values
from shapewright.ir.limits import DEFAULT_LIMITS, Limits
from shapewright.ir.nodes import Node, Op, post_order
from shapewright.ir.passes import bind, symbols_in, to_primitives
from shapewright.ir.program import Program

__all__ = ["evaluate", "interpret"]


@collector_paused()
def interpret(
    program: Program,
    arrays: Mapping[str, ArrayLike] | None = None,
    buffers: Sequence[Array] = (),
    limits: Limits = DEFAULT_LIMITS,
) -> dict[str, Array]:
    """Run a program on `arrays` (its inputs and weights, by name) and return its outputs.

    `buffers`, flat and in slot order, are read and written in place. Asserts are not checked:
    `shapewright.uir` turns them into outputs, the same way for every back end.
    """
    declared = {
        node.attrs["name"]: node
        for node in post_order(program.roots)
        if node.op is Op.INPUT or node.op is Op.WEIGHT
    }
    arguments, sizes = checked_arguments(declared, arrays or {})
    program = bind(program, sizes)
    if unknown := symbols_in(post_order(program.roots)):
        raise ShapewrightError("E_BINDING", f"no input's shape says what {unknown[0].name} is")
    program = to_primitives(program)
    values = Values(arguments, limits)
    memory = dict(zip(program.buffers, buffers, strict=False))
    machine.run(program.body, list(program.outputs.values()), memory, values)
    with np.errstate(all="ignore"):
        return {name: values.copy_of(node) for name, node in program.outputs.items()}


def evaluate(nodes: Sequence[Node], arrays: Mapping[str, ArrayLike] | None = None) -> list[Array]:
    """The values of nodes that read no memory."""
    outputs = {str(position): node for position, node in enumerate(nodes)}
    return list(interpret(Program(outputs=outputs), arrays).values())
