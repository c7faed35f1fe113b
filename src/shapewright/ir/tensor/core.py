"""The tensor class: arithmetic with broadcasting, maths and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Expr, Size
from shapewright.ir import build
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import SUM_BLOCK, DType, Node, Op, Shape, format_shape
from shapewright.ir.tensor.habits import familiar
from shapewright.ir.tensor.movement import Movable
from shapewright.ir.tensor.staging import captured, is_array, is_staging

Operand: TypeAlias = "Tensor | Size | float"
Axes: TypeAlias = int | Sequence[int] | None

_BY_LOGARITHM = "write x ** y as (y * x.log()).exp(), if x is positive"
_BY_CASTING = "convert it with .cast(DType.F32)"
_BY_STATIC = "name the argument in static_argnums"


class Tensor(Movable):
    """A value in a graph under construction. It has a dtype and a shape, but no data.

    Operands broadcast as in NumPy. Scalars take the tensor's dtype; tensors are never promoted.
    """

    __slots__ = ()
    __array_ufunc__ = None  # So NumPy leaves `array * tensor` to this class.

    def __bool__(self) -> NoReturn:
        fix = "use where(condition, a, b)" + (f", or {_BY_STATIC}" if is_staging() else "")
        raise type_error("a traced tensor has no value to branch on", fix)

    def __index__(self) -> NoReturn:
        """`int`, `float`, `range` and `math` all ask this."""
        fix = f"compute with its methods, or {_BY_STATIC}" if is_staging() else None
        raise type_error("a traced tensor has no value to use as a Python number", fix)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise type_error(
            "a traced tensor has no values to give NumPy", "compute with shapewright.tensor"
        )

    def __iter__(self) -> NoReturn:
        raise type_error("a traced tensor can't be iterated", "use split, chunk, sum or scan")

    def __add__(self, other: Operand) -> Tensor:
        return elementwise(Op.ADD, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise(Op.MUL, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1

    def __sub__(self, other: Operand) -> Tensor:
        return self + negated(other, self.dtype)

    def __rsub__(self, other: Operand) -> Tensor:
        return -self + other

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIVF, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIVF, other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIV, self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIV, other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return elementwise(Op.MOD, self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return elementwise(Op.MOD, other, self)

    def __pow__(self, exponent: float) -> Tensor:
        if not isinstance(exponent, Real):
            raise type_error(f"an exponent must be a number, not {exponent!r:.60}", _BY_LOGARITHM)
        return self * self if exponent == 2 else _composite("power", self, exponent=float(exponent))

    def __rpow__(self, base: float) -> Tensor:
        if not (isinstance(base, Real) and 0 < float(base) < math.inf):
            message = f"a tensor's base must be a finite number above 0, not {base!r:.60}"
            raise type_error(message, _BY_LOGARITHM)
        if not self.dtype.is_float:
            raise type_error(f"an exponent must be of floats, not {self}", _BY_CASTING)
        if base == 1:
            return full(self.shape, 1).cast(self.dtype)
        # The error of exp grows with its argument. In float32, 2 ** 13 would miss 8192.
        return (self.cast(DType.F64) * math.log(base)).exp().cast(self.dtype)

    def __abs__(self) -> Tensor:
        return _composite("absolute", self)

    def __matmul__(self, other: Tensor) -> Tensor:
        other = as_tensor(other, self.dtype)
        if other.rank == 1 and self.shape[-1:] == other.shape:
            return (self @ other.unsqueeze(1)).squeeze(-1)
        if self.rank == 1 and other.shape[-2:-1] == self.shape:
            return (self.unsqueeze(0) @ other).squeeze(-2)
        return _composite("matmul", self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return as_tensor(other, self.dtype) @ self

    def __eq__(self, other: Any) -> Any:
        """Of each element. But between tensors, an operator's `forward` may rely on identity."""
        is_data = isinstance(other, Tensor | list) or is_array(other)
        if not (isinstance(other, Real) or (is_data and is_staging())):
            return NotImplemented
        try:
            other = as_tensor(other, self.dtype)
        except ShapewrightError:
            if is_staging():
                raise
            return NotImplemented  # No element can be that number.
        same = ~(self ^ other) if self.dtype is DType.BOOL else _composite("equal", self, other)
        return same if is_staging() else _Comparison(same.node, truth=False)

    def __ne__(self, other: Any) -> Any:
        if (same := self.__eq__(other)) is NotImplemented:
            return same
        return ~same if is_staging() else _Comparison((~same).node, truth=True)

    __hash__ = Movable.__hash__

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise(Op.CMPLT, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise(Op.CMPLT, other, self)

    def __le__(self, other: Operand) -> Tensor:
        if self.dtype.is_float:
            return _composite("less_equal", self, as_tensor(other, self.dtype))
        return ~(self > other)

    def __ge__(self, other: Operand) -> Tensor:
        return as_tensor(other, self.dtype) <= self

    def __and__(self, other: Tensor | bool) -> Tensor:
        return self._logical() * other

    def __or__(self, other: Tensor | bool) -> Tensor:
        return self._logical() + other

    def __xor__(self, other: Tensor | int) -> Tensor:
        return elementwise(Op.XOR, self, other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __invert__(self) -> Tensor:
        return self._logical() ^ True

    def exp(self) -> Tensor:
        return elementwise(Op.EXPF, self)

    def expm1(self) -> Tensor:
        return elementwise(Op.EXPM1F, self)

    def log(self) -> Tensor:
        return elementwise(Op.LOGF, self)

    def log1p(self) -> Tensor:
        return elementwise(Op.LOG1PF, self)

    def sqrt(self) -> Tensor:
        return elementwise(Op.SQRTF, self)

    def sin(self) -> Tensor:
        return elementwise(Op.SINF, self)

    def cos(self) -> Tensor:
        return elementwise(Op.COSF, self)

    def tanh(self) -> Tensor:
        return elementwise(Op.TANHF, self)

    def erf(self) -> Tensor:
        return elementwise(Op.ERFF, self)

    def detach(self) -> Tensor:
        """The same value, through which no gradient flows."""
        return elementwise(Op.DETACH, self)

    def cast(self, dtype: DType) -> Tensor:
        """Convert each element. Floats truncate towards zero, and become bools by `!= 0`."""
        if dtype is self.dtype:
            return self
        _require_dtype(dtype)
        is_half = not {dtype, self.dtype}.isdisjoint((DType.F16, DType.BF16))
        if is_half and DType.F32 not in (dtype, self.dtype):
            return self.cast(DType.F32).cast(dtype)
        return Tensor(build.cast(self.node, dtype))

    @familiar
    def sum(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """Add up along `axes`, or along all of them."""
        return self._reduce(Op.ADD, axes, keepdim, SUM_BLOCK)

    @familiar
    def max(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The greatest value along `axes`. NaN wins."""
        return self._reduce(Op.MAX, axes, keepdim)

    @familiar
    def min(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The least value along `axes`. NaN wins."""
        return reversed_order(reversed_order(self).max(axes, keepdim))

    @familiar
    def mean(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The average along `axes`, or along all of them."""
        folded = self._axes(axes)
        return _composite("mean", self, axes=folded, keepdim=keepdim) if folded else self

    def _axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.rank))
        return tuple(sorted({*map(self.axis, axes if isinstance(axes, Iterable) else [axes])}))

    def _reduce(self, op: Op, axes: Axes, keepdim: bool, block: int = 0) -> Tensor:
        folded = self._axes(axes)
        if not folded:
            return self
        if self.dtype is DType.BOOL:
            raise type_error(f"a reduction takes numbers, not {self}", _BY_CASTING)
        leading = self.permute(*folded, *(axis for axis in range(self.rank) if axis not in folded))
        result = Tensor(build.reduce(leading.node, op, len(folded), block))
        if keepdim:
            return result.reshape([1 if axis in folded else n for axis, n in enumerate(self.shape)])
        return result

    def _logical(self) -> Tensor:
        if self.dtype is not DType.BOOL:
            raise type_error(f"&, | and ~ take bools, not {self}")
        return self


class _Comparison(Tensor):
    """`x == 0` in a `forward`, which may branch on it to tell the number 0 from a tensor."""

    __slots__ = ("_truth",)

    def __init__(self, node: Node, truth: bool | None = None) -> None:
        super().__init__(node)
        self._truth = truth

    def __bool__(self) -> bool:  # type: ignore[override]
        return super().__bool__() if self._truth is None else self._truth


def scalar(value: Size | float, dtype: DType = DType.F32) -> Tensor:
    """A number or a size as a tensor of rank 0."""
    _require_dtype(dtype)
    if isinstance(value, Expr):
        return Tensor(build.size(value)).cast(dtype)
    if not hasattr(value, "__float__"):
        raise type_error(f"expected a tensor or a number, not {value!r:.60}")
    return Tensor(build.const(value, dtype))


def full(shape: Sequence[Size], value: Size | float, dtype: DType = DType.F32) -> Tensor:
    """A tensor with `value` everywhere."""
    return scalar(value, dtype).expand(shape)


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """`operand`, made a tensor of `dtype` if it is a scalar or an array."""
    if isinstance(operand, Tensor):
        return operand
    if is_array(operand):
        return Tensor(captured(operand, dtype))
    if dtype is DType.BOOL and operand not in (0, 1):
        _refuse_as_bool(operand)
    return scalar(operand, dtype)


def negated(operand: Operand, dtype: DType) -> Operand:
    """`-operand`. An array is made a tensor first, since an unsigned one would wrap around."""
    return -operand if isinstance(operand, int | float | Expr) else -as_tensor(operand, dtype)


def reversed_order(x: Tensor) -> Tensor:
    """Numbers in the opposite order. The least integer has no negative, but it has a complement."""
    return -1 - x if x.dtype.is_integer else -x


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` stretch to."""
    result: list[Size] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = {size for size in sizes if size != 1}
        if len(stretched) > 1:
            raise type_error(f"can't broadcast {' with '.join(map(format_shape, shapes))}")
        result.append(stretched.pop() if stretched else 1)
    return tuple(reversed(result))


def compact_operands(node: Node, unbroadcast: Callable[[Node], Node]) -> list[Node]:
    """The operands of an elementwise node, for a back end that broadcasts by itself.

    `unbroadcast` takes off the steps that it needs no telling of. The first may have to stay whole.
    """
    operands = list(map(unbroadcast, node.operands))
    if broadcast_shapes(*(each.shape for each in operands)) != node.shape:
        operands[0] = node.operands[0]
    return operands


def elementwise(op: Op, *operands: Operand) -> Tensor:
    """Apply a primitive to broadcast operands. Scalars take the dtype of the values beside them."""
    values = operands[1:] if op is Op.WHERE else operands
    dtype = leading_dtype(values)
    if dtype is DType.BOOL and op in (Op.ADD, Op.MUL):
        for each in values:
            _refuse_as_bool(each)
    tensors = [as_tensor(operand, dtype) for operand in operands]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return Tensor(build.elementwise(op, *(tensor.expand(shape).node for tensor in tensors)))


def leading_dtype(operands: Sequence[Operand]) -> DType:
    """That of the first tensor, or else of the first array, or else that of the numbers."""
    for each in operands:
        if isinstance(each, Tensor):
            return each.dtype
    for each in filter(is_array, operands):
        return captured(each).dtype
    are_floats = (isinstance(each, Real) and not isinstance(each, Integral) for each in operands)
    return DType.F32 if any(are_floats) else DType.I64


def _require_dtype(dtype: object) -> None:
    if not isinstance(dtype, DType):
        raise type_error(f"expected a dtype such as tensor.DType.F32, not {dtype!r:.60}")


def _refuse_as_bool(operand: Operand) -> None:
    """In NumPy, `1 - mask` and `mask * 2` are not bools. A `forward` may write 0 or 1 for one."""
    is_number = isinstance(operand, Real) and not isinstance(operand, bool)
    if is_number and (is_staging() or operand not in (0, 1)):
        raise type_error("a tensor of bools can't stand for numbers", _BY_CASTING)


def _composite(name: str, *operands: Tensor, **attributes: Any) -> Tensor:
    from shapewright.ir.composites import apply  # They are written with this class.

    return Tensor(apply(name, [operand.node for operand in operands], attributes))
