"""Extends a program's outputs by gradients."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.ir.build.scalars import FLOATS
from shapewright.ir.gradient.reverse import gradients
from shapewright.ir.passes import inline_calls
from shapewright.ir.program import Program


def gradient_name(name: str) -> str:
    """The output that holds the gradient of an input or weight."""
    return f"{name}.grad"


def with_gradients(program: Program, loss: str, names: Iterable[str] | None = None) -> Program:
    """`program`, also giving the gradient of the scalar output `loss` for each of `names`.

    These are inputs or weights; by default, every weight of floats. Composites stay named.
    """
    program = inline_calls(program)
    known = {**program.inputs, **program.weights}
    if names is None:
        names = (name for name, node in program.weights.items() if node.dtype in FLOATS)
    names = list(names)
    _require_known("output", loss, program.outputs)
    for name in names:
        _require_known("input or weight", name, known)
        if gradient_name(name) in program.outputs:
            message = f"there is already an output called {gradient_name(name)!r}"
            raise ShapewrightError("E_NAME", message)
    found = gradients(program.outputs[loss], [known[name] for name in names])
    added = dict(zip(map(gradient_name, names), found, strict=True))
    return replace(program, outputs={**program.outputs, **added})


def _require_known(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        near = closest(name, list(known))
        fix = near and f"did you mean {near!r}?"
        raise ShapewrightError("E_BINDING", f"the program has no {what} {name!r}", fix=fix)
