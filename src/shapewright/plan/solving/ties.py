"""Lets a tie carry a shape from one node to another."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size, Symbol, substitute
from shapewright.operators import Shapes
from shapewright.plan.overrides import Overrides
from shapewright.solver import BlockedError, System, Unknown

# Divisible by any likely number of heads or groups.
_PROBE = 2**8 * 3**2 * 5 * 7


class Ties:
    """States that tied tensors have one shape, where that may help the solver."""

    def __init__(
        self,
        system: System,
        views: Mapping[str, Shapes],
        overrides: Mapping[str, Overrides],
        dtype: str,
    ) -> None:
        self._system, self._views, self._dtype = system, views, dtype
        self._pending = dict(overrides)

    def equate_shapes(self) -> bool:
        """True if something was learnt."""
        before = self._system.bindings
        for node_id, overrides in list(self._pending.items()):
            if self._equate(self._views[node_id], overrides):
                del self._pending[node_id]
                self._system.propagate()
        return self._system.bindings > before

    def _equate(self, view: Shapes, overrides: Overrides) -> bool:
        """False if it is too early to tell."""
        ids = [overrides.shares, *(target.node for target in overrides.ties.values())]
        others = {each: self._views[each] for each in ids if each}
        if not others or all(map(_is_complete, (view, *others.values()))):
            return True
        own = _state_shapes(view, self._dtype)
        if own == {}:
            return True
        theirs = {name: _state_shapes(other, self._dtype) for name, other in others.items()}
        if own is None or None in theirs.values():
            return False
        for path, target in overrides.targets(own).items():
            left, right = own.get(path, ()), (theirs[target.node] or {}).get(target.path, ())
            for axis, pair in enumerate(zip(left, right, strict=False)):
                view.equal(*pair, f"axis {axis} of {path}, which is tied to {target},", "E_SCHEMA")
        return True


def _is_complete(view: Shapes) -> bool:
    """Whether all of a node's shapes and arguments are known."""
    try:
        sizes = [size for port in view.slots for size in view.axes(port)]
        for name in view.call.open:
            view.argument(name)
    except (BlockedError, ShapewrightError):
        return False
    return all(view.peek(size) is not None for size in sizes)


def _state_shapes(view: Shapes, dtype: str) -> Mapping[str, tuple[Size, ...]] | None:
    """The shapes of a node's state in terms of unknowns, if they are linear in them.

    A `forward` needs numbers for the extents of its state. So it is traced at a point, one step
    from there along each unknown, and at a last point which shows whether the line is straight.
    """
    system = view.problem.system
    try:
        arguments = {name: view.recorded.get(name, view[name]) for name in view.call.args}
        inputs = {port: view.axes(port) for port in view.inputs}
    except (BlockedError, ShapewrightError):
        return None
    sizes = [size for value in (*arguments.values(), *inputs.values()) for size in _sizes(value)]
    found = (each for size in sizes for each in system.unknowns_in(system.resolve(size)))
    unknowns: list[Unknown] = list({each.index: each for each in found}.values())

    def probe(steps: Mapping[int, int]) -> dict[str, tuple[int, ...]]:
        point = {each.symbol: _PROBE * (1 + steps.get(each.index, 0)) for each in unknowns}
        return _trace(view, dtype, arguments, inputs, point)

    try:
        base = probe({})
        moved = [(each, probe({each.index: 1})) for each in unknowns]
        far_steps = {each.index: step for each, step in zip(unknowns, count(2))}
        far = probe(far_steps)
    except (ShapewrightError, ArithmeticError):
        return None
    if any(other.keys() != base.keys() for other in (far, *(shapes for _, shapes in moved))):
        return None
    shapes = {}
    for path, extents in base.items():
        axes: list[Size] = []
        for axis, extent in enumerate(extents):
            rises = [(each, other[path][axis] - extent) for each, other in moved]
            if far[path][axis] == extent + sum(far_steps[u.index] * rise for u, rise in rises):
                axes.append(extent + sum(rise * (u - _PROBE) for u, rise in rises) // _PROBE)
            else:
                axes.append(view.unknown(f"axis {axis} of {path}"))
        shapes[path] = tuple(axes)
    return shapes


def _trace(
    view: Shapes,
    dtype: str,
    arguments: Mapping[str, Any],
    inputs: Mapping[str, tuple[Size, ...]],
    point: Mapping[Symbol, int],
) -> dict[str, tuple[int, ...]]:
    from shapewright.plan.tracing.forward import run_forward, traced_dtype
    from shapewright.tensor import placeholder, trace

    def at(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(at, value))
        return (
            substitute(view.problem.system.resolve(value), point)
            if isinstance(value, Expr)
            else value
        )

    values = {name: at(value) for name, value in arguments.items()}
    tensors = {
        port: placeholder(port, at(axes), traced_dtype(view.dtypes[port], dtype))
        for port, axes in inputs.items()
    }
    result = trace(lambda: run_forward(view.call.operator, values, tensors))
    return {state.path: state.shape for state in result.state}


def _sizes(value: Any) -> list[Expr]:
    return [
        each for each in (value if isinstance(value, tuple) else (value,)) if isinstance(each, Expr)
    ]
