"""What a schedule writes with: the builder, the arrays, and formulas evaluated at a point."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from shapewright import dims
from shapewright.compiler.arithmetic.functions import one_plus_exp
from shapewright.compiler.arithmetic.ops import compute
from shapewright.compiler.arithmetic.terms import Term
from shapewright.compiler.kernels.formulas import (
    Apply,
    Buffer,
    Choice,
    Constant,
    Element,
    Formula,
    Index,
    Lookup,
    depends_on,
    is_product,
)
from shapewright.compiler.kernels.kernel import Kernel
from shapewright.compiler.kernels.ranges import is_never_nan
from shapewright.compiler.loops.builder import Builder, lane_symbol
from shapewright.compiler.loops.statements import Array, Code, Value, last_of
from shapewright.compiler.options import Options
from shapewright.dims import Size, Symbol
from shapewright.ir.nodes import DType, Op

Point = Mapping[Symbol, Size]
"""A value for each axis. One of them may involve the lane number."""
_Known = dict[Hashable, Value]


@dataclass(frozen=True, slots=True)
class Context:
    builder: Builder
    arrays: Mapping[Buffer, Array]
    options: Options
    outer: Point
    """The counters of enclosing loops, and offsets read from data."""
    is_in_a_scan: bool = False

    def inside(self, point: Point) -> Context:
        return replace(self, outer={**self.outer, **point})

    def with_bindings(self, kernel: Kernel) -> Context:
        context = self
        for symbol, position in kernel.bindings:
            value = context.evaluate(position, {})
            context = context.inside({symbol: self.builder.bind(value, last_of(symbol))})
        return context

    def offset(self, element: Element, point: Point) -> Size:
        return dims.substitute(element.offset, {**self.outer, **point})

    def evaluate(self, formula: Formula, point: Point) -> Value:
        return _Evaluator(self, point, None, {}).value(formula)

    def finish(self, kernel: Kernel, results: Sequence[tuple[Point, Value | None]]) -> None:
        """Compute and store the kernel's value at each point, given its reduction's total there."""
        is_long = kernel.strips or (kernel.reduction and kernel.long_chains)
        step = self.options.tuning.finished_vectors if is_long else max(1, len(results))
        for first in range(0, len(results), step):
            self._finish_together(kernel, results[first : first + step])

    def _finish_together(
        self, kernel: Kernel, results: Sequence[tuple[Point, Value | None]]
    ) -> None:
        # Every load comes before the first store, so that points can share them.
        known: _Known = {}
        with self.builder.interleaved() if kernel.long_chains else nullcontext():
            values = [_Evaluator(self, *result, known).value(kernel.value) for result in results]
        offsets = [self.offset(kernel.target, point) for point, _ in results]
        stores = list(zip(offsets, values, strict=True))
        self.builder.store_all(
            self.arrays[kernel.target.buffer], stores[:: -1 if kernel.unrolled else 1]
        )

    def combine(self, op: Op, *values: Value, dtype: DType | None = None) -> Value:
        terms = [Term(self.builder, value) for value in values]
        return compute(op, terms, dtype or values[-1].dtype, self.options.reassociates).value

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        if self.options.reassociates and addend.dtype.is_float:
            return self.builder.apply(Code.FMA, left, right, addend)
        return self.combine(Op.ADD, addend, self.combine(Op.MUL, left, right))

    def fold(
        self, op: Op, total: Value, term: Formula, point: Point, inner: Value | None = None
    ) -> Value:
        """`total` with one more term in it, which may use the total of an `inner` fold."""
        return _Evaluator(self, point, inner, {}).fold(op, total, term)


class _Evaluator:
    """Points that agree on all that a formula depends on share its value, through `known`."""

    def __init__(self, context: Context, point: Point, total: Value | None, known: _Known) -> None:
        self._context = context.inside(point)
        self._builder = context.builder
        self._point: list[tuple[Symbol | None, Hashable]] = [*point.items(), (None, total)]
        self._total = total
        self._known = known

    def value(self, formula: Formula) -> Value:
        inputs = depends_on(formula)
        key = (formula, *(at for symbol, at in self._point if symbol in inputs))
        if key not in self._known:
            self._known[key] = self._compute(formula)
        return self._known[key]

    def fold(self, op: Op, total: Value, term: Formula) -> Value:
        if op is Op.ADD and is_product(term):
            left, right = map(self.value, term.operands)
            return self._context.multiply_add(left, right, total)
        return self._context.combine(op, total, self.value(term))

    def _compute(self, formula: Formula) -> Value:
        context, builder = self._context, self._builder
        match formula:
            case Constant(number, dtype):
                return builder.const(number, dtype)
            case Index(size, dtype):
                return builder.convert(builder.index(dims.substitute(size, context.outer)), dtype)
            case Element(buffer):
                return builder.load(context.arrays[buffer], context.offset(formula, {}))
            case Apply(Op.ADD, (Apply(Op.EXPF, (power,)), Constant(1)), DType.F32) if (
                context.options.reassociates
            ):
                return one_plus_exp(Term(builder, self.value(power))).value
            case Apply(Op.ADD, (first, second), dtype) if dtype.is_float:
                first, second = (second, first) if is_product(first) else (first, second)
                return self.fold(Op.ADD, self.value(first), second)
            case Apply(Op.BITCAST, (source,), dtype) if is_never_nan(source):
                return Term(builder, self.value(source)).bitcast(dtype).value
            case Apply(op, operands, dtype):
                return context.combine(op, *map(self.value, operands), dtype=dtype)
            case Choice(position, limit, below, above):
                position = dims.substitute(position, context.outer)
                low, high = dims.bounds(position)
                if high < limit or low >= limit:
                    return self.value(below if high < limit else above)
                test = builder.is_below(position, limit)
                return builder.apply(Code.SELECT, test, self.value(below), self.value(above))
            case Lookup():
                return self._look_up(formula)
        assert self._total is not None
        return self._total

    def _look_up(self, lookup: Lookup) -> Value:
        context, builder, symbol = self._context, self._builder, lookup.symbol
        position = self.value(lookup.position)
        if position.lanes == 1:
            row = builder.bind(position, last_of(symbol))
            return context.evaluate(lookup.body, {symbol: row})
        (lanes,) = {found for size in context.outer.values() if (found := lane_symbol(size))}
        scalars = []
        for number in range(position.lanes):
            point = {a: dims.substitute(size, {lanes: number}) for a, size in context.outer.items()}
            row = builder.bind(builder.shuffle([position], [number]), last_of(symbol))
            scalars.append(context.evaluate(lookup.body, {**point, symbol: row}))
        return builder.pack(scalars)
