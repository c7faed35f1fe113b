"""Symbolic sizes as ONNX arithmetic on the shapes of the inputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

from shapewright import dims
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Atom, Clamp, Expr, Quotient, Size, Symbol
from shapewright.ir.nodes import Shape
from shapewright.onnx.values import Value, Values


class Sizes:
    """Each size is an int64 vector of one element, ready to be joined into a shape."""

    def __init__(self, values: Values, inputs: Iterable[tuple[Value, Shape]]) -> None:
        self._op, self._constant = values.op, values.constant
        self._axes: dict[Expr, Value] = {}
        for value, shape in inputs:
            for axis, size in enumerate(shape):
                if isinstance(size, Expr):
                    self._axes.setdefault(size, values.op("Shape", value, start=axis, end=axis + 1))
        self._symbols = {s.name: v for size, v in self._axes.items() if (s := dims.as_symbol(size))}
        while any(map(self._solve, self._axes)):
            pass

    def vector(self, sizes: Sequence[Size]) -> Value:
        parts: list[Value] = []
        for is_fixed, group in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            run = list(group)
            parts += [self._constant(run)] if is_fixed else map(self._size, run)
        return parts[0] if len(parts) == 1 else self._join(parts)

    def scalar(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._constant(size)
        return self._op("Squeeze", self._size(size), self._constant([0]))

    def _join(self, parts: Sequence[Value]) -> Value:
        return self._op("Concat", *parts, axis=0) if parts else self._constant([])

    def _solve(self, size: Expr) -> bool:
        """Learn a symbol from an axis such as `2*T + 1`, if it is the only unknown one there."""
        unknown = [each for each in dims.symbols_of(size) if each.name not in self._symbols]
        if len(unknown) != 1 or not (factor := size.terms.get((unknown[0],))):
            return False
        rest = size - unknown[0].expr * factor
        if unknown[0] in dims.symbols_of(rest):
            return False
        multiple = self._op("Sub", self._axes[size], self._size(rest))
        self._symbols[unknown[0].name] = self._op("Div", multiple, self._size(factor))
        return True

    def _size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._constant([size])
        if size in self._axes:
            return self._axes[size]
        terms = [
            self._fold("Mul", [*map(self._atom, atoms), *[self._size(factor)] * (factor != 1)])
            for atoms, factor in size.terms.items()
        ]
        return self._fold("Add", terms + [self._size(size.constant)] * (size.constant != 0))

    def _fold(self, op: str, values: Sequence[Value]) -> Value:
        return functools.reduce(lambda a, b: self._op(op, a, b), values)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            if atom.name not in self._symbols:
                message = f"ONNX cannot work out {atom.name} from the shapes of the inputs"
                raise ShapewrightError("E_UNSUPPORTED", message, fix=f"bind {atom.name} first")
            return self._symbols[atom.name]
        if isinstance(atom, Clamp):
            value = self._op("Max", self._size(atom.value), self._size(atom.low))
            is_bounded = atom.high < dims.MAX_SIZE
            return self._op("Min", value, self._size(atom.high)) if is_bounded else value
        dividend, divisor = self._size(atom.dividend), self._size(atom.divisor)
        remainder = self._op("Mod", dividend, divisor)
        if not isinstance(atom, Quotient):
            return remainder
        if dims.bounds(atom.dividend)[0] < 0:  # Div rounds towards zero.
            dividend = self._op("Sub", dividend, remainder)
        return self._op("Div", dividend, divisor)
