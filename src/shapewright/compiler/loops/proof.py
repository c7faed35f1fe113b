"""Proves every access of a routine in bounds, whatever schedule wrote it."""

from __future__ import annotations

from collections.abc import Iterator

from shapewright import dims
from shapewright.compiler.loops.statements import (
    Array,
    Bind,
    Block,
    Code,
    Loop,
    Routine,
    Store,
    Value,
    Within,
)
from shapewright.compiler.sizes import NeedsSizesError
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, Symbol


def prove_in_bounds(routine: Routine) -> None:
    """Raise unless each load and store lies inside its array for all values of its symbols."""
    # Accesses that differ by a constant need only their two extremes proved.
    spans: dict[tuple[Array, Size], tuple[int, int]] = {}
    outer = {routine.task, *routine.counters, *routine.sizes}
    for array, offset, lanes in _accesses(routine.body, outer):
        fixed = offset if isinstance(offset, int) else offset.constant
        low, high = spans.get((array, offset - fixed), (fixed, fixed))
        spans[array, offset - fixed] = min(low, fixed), max(high, fixed + lanes)
    for (array, moving), (low, high) in spans.items():
        if not (_never_above(0, moving + low) and _never_above(moving + high, array.size)):
            claim = f"{low}..{high - 1} from {moving} lie in the {array.size} of {array.name}"
            if routine.sizes:
                raise NeedsSizesError(f"cannot prove for all sizes that the elements {claim}")
            raise _fault(f"cannot prove that the elements {claim}")


def _never_above(left: Size, right: Size) -> bool:
    if dims.at_most(left, right):
        return True
    # A counter that can only be 0 is tried as that, since its symbolic end may say less.
    zeros = {each: 0 for each in dims.symbols_of(right - left) if each.low == each.high == 0}
    return bool(zeros) and dims.at_most(0, dims.substitute(right - left, zeros))


def _accesses(block: Block, bound: set[Symbol]) -> Iterator[tuple[Array, Size, int]]:
    for instruction in block:
        match instruction:
            case Value(Code.LOAD, _, dtype, lanes, (array, offset)) | Store(
                array, offset, Value(dtype=dtype, lanes=lanes)
            ):
                if not dims.symbols_of(offset) <= bound:
                    raise _fault(f"{offset} uses a counter outside its loop")
                yield array, offset, lanes * dtype.itemsize // array.dtype.itemsize
            case Bind(symbol):
                bound.add(symbol)
            case Loop(symbol, body=body) | Within(symbol, body=body):
                yield from _accesses(body, bound | {symbol})


def _fault(message: str) -> ShapewrightError:
    fix = "this is a fault in Shapewright's compiler; please report it with the program"
    return ShapewrightError("E_INTERNAL", message, fix=fix)
