"""Reads the shapes and dtypes that a caller states for a network's inputs and outputs."""

from __future__ import annotations

import keyword
from collections.abc import Mapping, Sequence
from typing import Any

from shapewright.diagnostics import ShapewrightError, Span, listed
from shapewright.diagnostics.numbers import is_number
from shapewright.dims import MAX_SIZE, Expr, Size, bounds, parse_size
from shapewright.operators import COMPUTE_DTYPES, DATA_DTYPES, NAME, RANKS
from shapewright.plan.graph import Input, Stated

MAX_PORTS = 32


def read_shape(value: Any, what: str, span: Span | None = None) -> Stated:
    """A shape from integers, sizes such as `"T"` or `"2*B"`, and `"?"` or `...` for unknowns."""
    try:
        if isinstance(value, str | bytes) or not isinstance(value, Sequence):
            raise _malformed(f"{what} must be a tuple such as ('B', 3, 32, 32), not {value!r:.60}")
        if len(value) not in RANKS:
            raise _malformed(
                f"{what} has rank {len(value)}, but ranks are {RANKS[0]} to {RANKS[-1]}",
                fix="put the batch first, as in ('B', 16)" if len(value) < RANKS[0] else None,
            )
        return tuple(_read_extent(extent, what) for extent in value)
    except ShapewrightError as error:
        raise error.at(span) from None


def read_shapes(value: Any, what: str, lone: str) -> dict[str, Stated]:
    """Shapes by port name, from a mapping or from one shape, whose port is called `lone`."""
    if not isinstance(value, Mapping):
        return {lone: read_shape(value, what)}
    if not 1 <= len(value) <= MAX_PORTS:
        raise _malformed(f"{what} must name 1 to {MAX_PORTS} tensors, not {len(value)}")
    return {check_port_name(name): read_shape(value[name], f"{what}[{name!r}]") for name in value}


def read_inputs(input_shape: Any, input_dtype: Any = None) -> dict[str, Input]:
    """The inputs that `input_shape=` and `input_dtype=` describe."""
    shapes = read_shapes(input_shape, "input_shape", "x")
    dtypes = input_dtype if isinstance(input_dtype, Mapping) else dict.fromkeys(shapes, input_dtype)
    for name in dtypes:
        if name not in shapes:
            raise _malformed(f"input_dtype names {name!r}, which is not an input")
    return {name: Input(shape, dtypes.get(name)) for name, shape in shapes.items()}


def check_port_name(name: Any, span: Span | None = None) -> str:
    """The name of an input or output, if it is a valid one."""
    if not isinstance(name, str) or not NAME.fullmatch(name) or keyword.iskeyword(name):
        raise _malformed(
            f"{name!r} cannot name an input or output",
            fix="use lower-case letters, digits and underscores, and no keyword",
        ).at(span)
    return name


def check_dtypes(dtype: Any, inputs: Mapping[str, Input]) -> None:
    """Refuse a dtype that a plan, or one of its inputs, cannot have."""
    if dtype not in COMPUTE_DTYPES:
        raise _malformed(f"dtype must be {listed(COMPUTE_DTYPES, 'or')}, not {dtype!r}")
    allowed = (dtype, *DATA_DTYPES)
    for name, each in inputs.items():
        if each.dtype not in (None, *allowed):
            message = f"the input {name} must be {listed(allowed, 'or')}, not {each.dtype!r}"
            raise _malformed(message).at(each.span)


def _read_extent(extent: Any, what: str) -> Size | None:
    if extent is ... or (isinstance(extent, str) and extent == "?"):
        return None
    size: Size
    if isinstance(extent, Expr):
        return extent
    if isinstance(extent, str):
        size = parse_size(extent)
        if isinstance(size, int):
            raise _malformed(f"{what} holds the string {extent!r}", fix=f"write the number {size}")
    elif is_number(extent, int):
        size = int(extent)
    else:
        raise _malformed(f"{what} holds {extent!r:.60}, which is not an extent", fix=_EXTENTS)
    low, high = bounds(size)
    if high < 1:
        raise _malformed(f"{what} holds {size}, but extents are positive", fix=_EXTENTS)
    if low > MAX_SIZE:
        raise ShapewrightError("E_RESOURCE", f"an extent of {what} does not fit in 63 bits")
    return size


_EXTENTS = 'write a positive integer, a name such as "B" for a size that varies, or "?" to solve it'


def _malformed(message: str, fix: str | None = None) -> ShapewrightError:
    return ShapewrightError("E_SCHEMA", message, fix=fix)
