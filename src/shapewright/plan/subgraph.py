"""Makes a whole plan one operator of another network."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, as_symbol, evaluate
from shapewright.operators import Args, Operator, Shapes
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanPort, evaluated, format_shape
from shapewright.plan.plan import Plan
from shapewright.plan.state import state_key
from shapewright.plan.tracing.forward import apply
from shapewright.solver import describe
from shapewright.tensor import Tensor, scope

_PREFIX = "submodel."


def as_operator(plan: Plan, alias: str) -> Operator:
    if opaque := [node for node in plan.nodes if node.operator.forward is None]:
        message = f"a subgraph cannot hold {opaque[0].operator.alias}, which is a PyTorch module"
        raise ShapewrightError("E_UNSUPPORTED", message, fix="write the block as a macro")
    if derived := [name for name in plan.symbols if name not in _symbol_axes(plan)]:
        message = f"in a subgraph, {derived[0]} must be the whole extent of some input's axis"
        raise ShapewrightError("E_REGISTRY", message)

    def side(ports: Mapping[str, PlanPort]) -> str:
        return ", ".join(n if p.dtype == plan.dtype else f"{n}:{p.dtype}" for n, p in ports.items())

    shapes = (f"{name} is {format_shape(port.sizes)}" for name, port in _ports(plan).items())
    return Operator(
        alias,
        shape=f"{side(plan.inputs)} -> {side(plan.outputs)}",
        shape_text="; ".join([*shapes, *plan.requirements]) + ".",
        summary=f"A network of {len(plan.nodes)} nodes.",
        relation=partial(_relate, plan),
        forward=partial(_forward, plan),
        presets=_presets(plan),
    )


def _ports(plan: Plan) -> dict[str, PlanPort]:
    return {**plan.inputs, **plan.outputs}


def _symbol_axes(plan: Plan) -> dict[str, tuple[str, int]]:
    """For each symbol, an input and an axis at which it can be read."""
    return {
        symbol.name: (name, axis)
        for name, port in plan.inputs.items()
        for axis, size in enumerate(port.sizes)
        if (symbol := as_symbol(size))
    }


def _relate(plan: Plan, s: Shapes) -> None:
    values = {name: s[name] for name in plan.symbols}
    for name, port in _ports(plan).items():
        s.set(name, evaluated(port.sizes, values))
    for condition in plan.conditions.conditions:
        s.holds(condition._replace(size=evaluate(condition.size, values)), describe(condition))


def _forward(plan: Plan, args: Args, *inputs: Tensor) -> list[Tensor]:
    given = dict(zip(plan.inputs, inputs, strict=True))
    values: dict[str, Size] = {
        name: given[port].shape[axis] for name, (port, axis) in _symbol_axes(plan).items()
    }
    tensors = {Ref(None, name): tensor for name, tensor in given.items()}
    for node in plan.nodes:
        with scope(_PREFIX + state_key(node.id, "").removesuffix(".")):
            results = apply(node.bind(values), {p: tensors[ref] for p, ref in node.refs.items()})
        tensors.update(zip((Ref(node.id, port) for port in node.outputs), results, strict=True))
    return [tensors[port.ref] for port in plan.outputs.values()]


def _presets(plan: Plan) -> dict[str, dict[str, Any]]:
    """The plan's own `init`, `trainable` and `tie`, by their paths in the new operator."""
    entries = {_PREFIX + key: entry for key, entry in plan.state.items()}
    return {
        "init": {k: e.init for k, e in entries.items() if e.path in plan[e.node].overrides.init},
        "trainable": {k: False for k, e in entries.items() if e.is_parameter and not e.trainable},
        "tie": {k: _PREFIX + e.tied_to for k, e in entries.items() if e.tied_to},
    }
