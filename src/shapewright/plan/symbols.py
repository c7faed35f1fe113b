"""Gives values to a plan's symbols, from the user or from the shapes of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.diagnostics import Note, ShapewrightError, Span, closest, listed
from shapewright.dims import MAX_SIZE, Size, as_symbol, evaluate, symbols_of
from shapewright.plan.nodes import format_shape
from shapewright.solver import Condition, Requirements, UnsatisfiableError, describe, search

if TYPE_CHECKING:
    from shapewright.plan.plan import Plan


class Origin(NamedTuple):
    """The call or the stated shape that a requirement comes from."""

    name: str
    node: str | None
    span: Span | None


def read_values(plan: Plan, values: Mapping[str, Any]) -> dict[str, int]:
    """The values of `bind`, checked, and with those that they force on other symbols."""
    for name, value in values.items():
        if name not in plan.symbols:
            near = closest(name, plan.symbols)
            known = f"it has {listed(plan.symbols) or 'none'}"
            fix = f"did you mean {near}?" if near else known
            raise ShapewrightError("E_ARGUMENT", f"the plan has no symbol {name}", fix=fix)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ShapewrightError("E_ARGUMENT", f"{name} must be an integer, not {value!r:.60}")
        if not 1 <= int(value) <= MAX_SIZE:
            raise ShapewrightError("E_CONSTRAINT", f"{name} must be a positive 63-bit size")
    fixed = {name: int(value) for name, value in values.items()}
    check_values(plan.conditions, fixed, "E_CONSTRAINT")
    try:
        forced = plan.conditions.given(fixed).forced
    except UnsatisfiableError:
        raise _refusal(plan.conditions, plan.conditions.conditions, fixed, "E_CONSTRAINT") from None
    return fixed | {symbol.name: value for symbol, value in forced.items()}


def check_values(requirements: Requirements, values: Mapping[str, int], code: str) -> None:
    if broken := requirements.broken(values):
        raise _refusal(requirements, broken, values, code)


def match(plan: Plan, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The value of each symbol in a call with these input shapes. A batch may be empty."""
    values: dict[str, int] = {}
    derived: list[tuple[str, Size, int]] = []
    for name, port in plan.inputs.items():
        if len(shapes[name]) != len(port.sizes):
            raise _mismatch(plan, name, shapes, {})
        for axis, (size, extent) in enumerate(zip(port.sizes, shapes[name], strict=True)):
            symbol = as_symbol(size)
            if extent < 1 and axis > 0:
                raise _mismatch(plan, name, shapes, {})
            if symbol is None or symbol.name in values:
                derived.append((name, size, extent))
            else:
                values[symbol.name] = extent
    if len(values) < len(plan.symbols):
        equations = [Condition(evaluate(size, values) - extent) for _, size, extent in derived]
        for found in search([each for each in equations if symbols_of(each.size)], 1).found:
            values |= {symbol.name: value for symbol, value in found.items()}
    for name, size, extent in derived:
        if evaluate(size, values) != extent:
            raise _mismatch(plan, name, shapes, values)
    check_values(plan.conditions, values, "E_RUNTIME")
    return values


def _mismatch(
    plan: Plan, name: str, shapes: Mapping[str, Sequence[int]], values: Mapping[str, int]
) -> ShapewrightError:
    sizes, shape = plan.inputs[name].sizes, tuple(shapes[name])
    expected = tuple(evaluate(size, values) for size in sizes)
    message = f"the input {name} must be {format_shape(sizes)}, not {format_shape(shape)}"
    if clashes := [
        f"{size} is {value}"
        for size, value, extent in zip(sizes, expected, shape, strict=False)
        if size != value != extent
    ]:
        message += f" ({listed(clashes)} in this call)"

    def fits(candidate: tuple[int, ...]) -> bool:
        pairs = zip(sizes, candidate, strict=False)
        return len(candidate) == len(sizes) and all(a == b for a, b in pairs if isinstance(a, int))

    fix = None
    if fits((1, *shape)):
        fix = "add a batch axis, as in x[None]"
    elif len(shape) > 2 and not fits(shape) and fits((shape[0], shape[-1], *shape[1:-1])):
        fix = "it looks channels-last: move the last axis to axis 1"
    return ShapewrightError("E_RUNTIME", message, fix=fix)


def _refusal(
    requirements: Requirements, broken: Sequence[Condition], values: Mapping[str, int], code: str
) -> ShapewrightError:
    symbols = (symbol for each in broken for symbol in sorted(symbols_of(each.size)))
    names = list(dict.fromkeys(symbol.name for symbol in symbols if symbol.name in values))
    options = {name: requirements.nearest(name, values) for name in names}
    nearest = [f"{name} = {listed(found, 'or')}" for name, found in options.items() if found]
    return ShapewrightError(
        code,
        f"the network needs {listed(map(describe, broken))}, "
        f"but {listed(f'{name} is {values[name]}' for name in names)}",
        notes=[
            Note(f"{claim.site.name} needs {describe(each)}", claim.site.span)
            for each in broken
            for claim in each.claims[:1]
        ],
        fix=f"the nearest sizes that work are {'; '.join(nearest)}" if nearest else None,
    )
