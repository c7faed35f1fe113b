"""Proves every access of a routine in bounds, whatever schedule wrote it."""

from __future__ import annotations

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
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size, Symbol


def prove_in_bounds(routine: Routine) -> None:
    """Raise unless each load and store lies inside its array for all values of its symbols."""
    _prove_block(routine.body, {routine.task, routine.iteration or routine.task})


def _prove_block(block: Block, bound: set[Symbol]) -> None:
    for instruction in block:
        match instruction:
            case Value(code=Code.LOAD, attribute=(array, offset), lanes=lanes):
                _prove_access(array, offset, lanes, bound)
            case Store(array, offset, value):
                _prove_access(array, offset, value.lanes, bound)
            case Bind(symbol):
                bound.add(symbol)
            case Loop(symbol, body=body) | Within(symbol, body=body):
                _prove_block(body, bound | {symbol})


def _prove_access(array: Array, offset: Size, lanes: int, bound: set[Symbol]) -> None:
    low, high = dims.bounds(offset)
    if low < 0 or high + lanes > array.size or not dims.symbols_of(offset) <= bound:
        raise ShapewrightError(
            "E_INTERNAL",
            f"cannot prove that {lanes} elements at {offset}, which lies in [{low}, {high}], "
            f"fit the {array.size} of {array.name}",
            fix="this is a fault in Shapewright's compiler; please report it with the program",
        )
