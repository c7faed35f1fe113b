"""Programs as functions of tensors, and the gradients of such functions, while they are traced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.ir import build
from shapewright.ir.nodes import DType, Node
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, full, placeholder, scalar
from shapewright.ir.tensor.staging import captured, current_stage, is_array
from shapewright.tensor.trees import Tree, flatten, unflatten

_variable_numbers = itertools.count()


def asarray(value: Any) -> Tensor:
    """A tensor as it is, or else an array or a number as a constant."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Real) and not is_array(value):
        whole = DType.BOOL if isinstance(value, bool) else DType.I64
        number: Any = value
        return scalar(number, whole if isinstance(value, Integral) else DType.F32)
    return Tensor(captured(value))


def call(program: Program, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The program's outputs, with `values` for the inputs and weights that they name."""
    named = {**program.weights, **program.inputs}
    replaced = {node: values[name].node for name, node in named.items() if name in values}
    results = _substituted(list(program.outputs.values()), replaced, program.origins)
    return dict(zip(program.outputs, results, strict=True))


def differentiate(
    function: Callable[[Tree], Any], at: Tree, *, has_aux: bool = False
) -> tuple[Any, Tree]:
    """What `function` gives `at` a tree, and the gradient of that scalar with respect to the tree.

    With `has_aux` it gives a pair, of the scalar and any tree. An integer leaf's gradient is 0.
    """
    from shapewright.ir.gradient.reverse import gradients_with_origins

    leaves, structure = flatten(at)
    values = list(map(asarray, leaves))
    # Equal nodes are one object, so a variable needs a node that nothing else can have made.
    standing_in = [
        placeholder(f"variable.{next(_variable_numbers)}", each.shape, each.dtype)
        if each.dtype.is_float
        else each
        for each in values
    ]
    variables = {s.node: v.node for s, v in zip(standing_in, values, strict=True) if s is not v}
    if not variables:
        raise ShapewrightError(
            "E_DTYPE",
            "a gradient is taken with respect to floats, and this argument holds none",
            fix="write 3.0 for 3, or choose another argument with argnums=",
        )
    result = function(unflatten(structure, standing_in))
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        message = f"with has_aux, the function must return (value, aux), not {result!r:.80}"
        raise ShapewrightError("E_ARGUMENT", message)
    value = checked_scalar(result[0] if has_aux else result, "a function to differentiate")
    slopes, origins = gradients_with_origins(value.node, list(variables), current_stage().origins)
    found = dict(zip(variables, map(Tensor, slopes), strict=True))
    gradient = [
        found[s.node] if s.node in found else full(s.shape, 0, DType.I64).cast(s.dtype)
        for s in standing_in
    ]
    parts, whole = flatten(((value, result[1]) if has_aux else value, gradient))
    nodes = [each.node for each in parts if isinstance(each, Tensor)]
    made = iter(_substituted(nodes, variables, origins))
    result, gradient = unflatten(whole, [next(made) if isinstance(p, Tensor) else p for p in parts])
    return result, unflatten(structure, gradient)


def checked_scalar(value: Any, giver: str) -> Tensor:
    """`value`, if it is a float of rank 0."""
    value = asarray(value) if isinstance(value, float) else value
    if isinstance(value, Tensor) and value.dtype in (DType.F32, DType.F64) and not value.rank:
        return value
    fix = "compute it from the arguments with shapewright.tensor"
    if isinstance(value, Tensor):
        fix = "take its .mean() or .sum()" if value.rank else "convert it with .cast(DType.F32)"
    elif isinstance(value, tuple):
        fix = "return only the scalar; sw.grad takes has_aux=True for (value, aux)"
    message = f"{giver} must return a float scalar, not {value!r:.80}"
    raise ShapewrightError("E_ARGUMENT", message, fix=fix)


def _substituted(
    roots: Sequence[Node], replacements: Mapping[Node, Node], origins: Mapping[Node, Span]
) -> list[Tensor]:
    replaced = dict(replacements)
    results = [Tensor(build.substitute(root, replaced)) for root in roots]
    current_stage().follow(origins, {k: v for k, v in replaced.items() if k not in replacements})
    return results
