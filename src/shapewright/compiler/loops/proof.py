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
    last_of,
)
from shapewright.compiler.sizes import NeedsSizesError
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, Symbol

_MAX_QUOTIENTS = 4  # A start, a stop and the tiles between them.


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
    if zeros and dims.at_most(0, dims.substitute(right - left, zeros)):
        return True
    return any(dims.at_most(0, gap) for gap in _with_inner_loops_at_their_ends(right - left))


def _with_inner_loops_at_their_ends(gap: Size) -> Iterator[Size]:
    """Gaps that are negative wherever `gap` is, in which a loop's start cancels against its length.

    A loop from `start` to `stop` counts `stop - start` points, and both may move with an outer one.
    """
    while inner := [each for each in dims.symbols_of(gap) if _depth(each) > 1]:
        counter = max(inner, key=lambda each: (_depth(each), each.name))
        if (slope := dims.slope(gap, counter)) is None or not _has_one_sign(slope):
            return
        end = last_of(counter) if dims.at_most(slope, 0) else counter.low
        gap = dims.substitute(gap, {counter: end})
    yield gap
    for _ in range(_MAX_QUOTIENTS):
        if not (quotients := list(_moving_quotients(gap))):
            return
        # The longest may hold the others, which then cancel.
        (dividend, divisor, _operator), factor = max(quotients, key=lambda each: len(str(each[0])))
        least = dividend if dims.at_most(factor, 0) else dividend - (divisor - 1)
        gap = (gap - factor * (dividend // divisor)) * divisor + factor * least + divisor - 1
        yield gap


def _moving_quotients(size: Size) -> Iterator[tuple[dims.Quotient, Size]]:
    for atoms, factor in dims.by_counters(size).items():
        if len(atoms) == 1 and isinstance(atoms[0], dims.Quotient) and _has_one_sign(factor):
            yield atoms[0], factor


def _depth(symbol: Symbol) -> int:
    """0 for a size, and for a counter one more than for any symbol that its end depends on."""
    if symbol.last is None:
        return 0
    return 1 + max(map(_depth, dims.symbols_of(symbol.last)), default=0)


def _has_one_sign(size: Size) -> bool:
    return dims.at_most(size, 0) or dims.at_most(0, size)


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
