"""Evaluates what depends on no data. Shape arithmetic comes out as `dims` expressions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.sizes import Sizes
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.ir.interpreter import evaluate
from shapewright.ir.interpreter.values import Values
from shapewright.ir.intervals import WHOLE_RANGE
from shapewright.ir.limits import DEFAULT_LIMITS
from shapewright.ir.nodes import ELEMENTWISE, DType, Node, Op, post_order
from shapewright.ir.passes import bind, symbols_in, to_primitives
from shapewright.ir.program import Program

MAX_SYMBOLIC_ELEMENTS = 256
EXACT_RANGE = {**WHOLE_RANGE, DType.F32: (-(2**24), 2**24), DType.F64: (-(2**53), 2**53)}
"""The whole numbers that a dtype holds without a gap. Exporters compute some sizes in floats."""

Truth = bool | Callable[[], bool]
"""A comparison without a proof is put off, since deciding it costs a guard."""


class Folder:
    """`known` has, for the nodes whose values were observed, nodes that state those values."""

    def __init__(self, sizes: Sizes, weights: Mapping[str, Array]) -> None:
        self._sizes, self._weights = sizes, weights
        self._known: dict[Node, Node] = {}
        self._needs_data: dict[Node, bool] = {}

    def learn(self, node: Node, stated: Node) -> None:
        self._known[node] = stated
        self._needs_data.clear()

    def needs_data(self, root: Node) -> bool:
        found = self._needs_data

        def operands(node: Node) -> tuple[Node, ...]:
            return () if node in found or node in self._known else node.operands

        for node in post_order([root], operands):
            if node not in found:
                found[node] = node not in self._known and (
                    node.op is Op.INPUT or any(found[each] for each in node.operands)
                )
        return found[root] or bool(root.free)

    def fold(self, node: Node, *, symbolic: bool) -> Array | None:
        """The node's value. If `symbolic`, it may be an array of sizes, and may cost guards."""
        if node.op is Op.WEIGHT:
            return self._weights[node.attrs["name"]]
        if node.op is Op.CONST:
            return np.array(node.attrs["value"], NUMPY_DTYPES[node.dtype])
        if self.needs_data(node):
            return None
        program = Program(outputs={"": build.substitute(node, dict(self._known))})
        program = bind(program, self._sizes.replaced)
        if not symbols_in(post_order(program.roots)):
            return evaluate(program.roots, self._weights)[0]
        if not symbolic or node.dtype.is_float:
            return None
        nodes = post_order(to_primitives(program).roots)
        values = _SymbolicValues(self._weights, self._sizes)
        try:
            with np.errstate(all="ignore"):
                for each in nodes:
                    values.compute(each)
        except _NotIntegerArithmeticError:
            return None
        return _each(_decided, values[nodes[-1]])


class _NotIntegerArithmeticError(Exception):
    pass


class _SymbolicValues(Values):
    """The interpreter moves arrays of objects as it does any others. This computes with them."""

    def __init__(self, weights: Mapping[str, Array], sizes: Sizes) -> None:
        super().__init__(weights, DEFAULT_LIMITS)
        self._sizes = sizes

    def compute(self, node: Node) -> None:
        if node.op is Op.SIZE:
            self.known[node] = np.array(node.attrs["size"], object)
            return
        if symbols_in([node]) or node.op is Op.STEP:
            raise _NotIntegerArithmeticError
        operands = [np.asarray(self[each]) for each in node.operands]
        if not any(each.dtype == object for each in operands):
            super().compute(node)
            return
        if node.dtype not in EXACT_RANGE or math.prod(node.shape) > MAX_SYMBOLIC_ELEMENTS:  # type: ignore[operator]
            raise _NotIntegerArithmeticError
        if node.dtype.is_float and node.op is Op.REDUCE:
            raise _NotIntegerArithmeticError  # Its partial results may round.
        if node.op in ELEMENTWISE:
            self.known[node] = _each(partial(self._apply, node), *operands)
        elif node.op is Op.REDUCE:
            rows = operands[0].reshape(-1, *operands[0].shape[node.attrs["pop"] :])
            step = partial(self._arithmetic, node.attrs["op"])
            self.known[node] = np.asarray(reduce(partial(_each, step), list(rows)), object)
        elif node.op is Op.STACK:
            self.known[node] = np.stack([each.astype(object) for each in operands])
        else:
            if node.op in (Op.SHRINK, Op.INDEX, Op.GATHER):
                for index in node.operands[1:]:
                    self.known[index] = _each(self._sizes.fixed, self[index]).astype(np.int64)
            self.known[node] = np.asarray(self._arrange(node), object)

    def __getitem__(self, node: Node) -> Any:
        return np.asarray(super().__getitem__(node))

    def _apply(self, node: Node, *operands: Any) -> Any:
        operands = tuple(_whole(x) if isinstance(x, float) else x for x in operands)
        if node.op is Op.WHERE:
            condition, chosen, otherwise = operands
            return chosen if chosen == otherwise or _decided(condition) else otherwise
        if node.operands[0].dtype is DType.BOOL:
            return _logic(node, *operands)
        if node.op is Op.CMPLT:
            left, right = operands
            proved = self._sizes.proved_at_most(left + 1, right)
            return partial(self._sizes.at_most, left + 1, right) if proved is None else proved
        if node.dtype is DType.BOOL:
            return lambda: not self._sizes.equal(operands[0], 0)
        is_same = node.op in (Op.CAST, Op.DETACH)
        result = operands[0] if is_same else self._arithmetic(node.op, *operands)
        low, high = EXACT_RANGE[node.dtype]
        if not (self._sizes.at_most(low, result) and self._sizes.at_most(result, high)):
            raise _NotIntegerArithmeticError  # It wraps around, or rounds.
        return result

    def _arithmetic(self, op: Op, *operands: Size) -> Size:
        a, b = self._sizes.simplified(operands[0]), self._sizes.simplified(operands[-1])
        match op:
            case Op.ADD:
                return a + b
            case Op.MUL:
                return a * b
            case Op.MAX:
                return a if self._sizes.at_most(b, a) else b
            case Op.DIV | Op.MOD if not self._sizes.equal(b, 0):
                if (quotient := dims.divide_exactly(a, b)) is not None:
                    return quotient if op is Op.DIV else 0
                return a // self._sizes.fixed(b) if op is Op.DIV else a % self._sizes.fixed(b)
        raise _NotIntegerArithmeticError


def _whole(number: float) -> int:
    if not number.is_integer():
        raise _NotIntegerArithmeticError
    return int(number)


def _logic(node: Node, *operands: Truth) -> Truth | int:
    a, b = operands[0], operands[-1]
    if node.op is Op.CAST:
        return a if node.dtype is DType.BOOL else int(_decided(a))
    combine = _CONNECTIVES.get(node.op)
    if combine is None:
        raise _NotIntegerArithmeticError
    possible = [(False, True) if callable(each) else (each,) for each in (a, b)]
    outcomes = {combine(x, y) for x in possible[0] for y in possible[1]}
    return outcomes.pop() if len(outcomes) == 1 else lambda: combine(_decided(a), _decided(b))


_CONNECTIVES: dict[Op, Callable[[bool, bool], bool]] = {
    Op.ADD: operator.or_,
    Op.MAX: operator.or_,
    Op.MUL: operator.and_,
    Op.XOR: operator.xor,
    Op.CMPLT: operator.lt,
}


def _decided(value: Any) -> Any:
    return value() if callable(value) else value


def _each(function: Callable[..., Any], *arrays: Any) -> Array:
    operands = (np.asarray(each).astype(object) for each in arrays)
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*operands), object)
