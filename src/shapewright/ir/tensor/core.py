"""The tensor class: arithmetic with broadcasting, maths and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from numbers import Real
from typing import Any, NoReturn, TypeAlias

from shapewright.dims import Expr, Size
from shapewright.ir import build
from shapewright.ir.errors import type_error
from shapewright.ir.nodes import SUM_BLOCK, DType, Node, Op, Shape, format_shape
from shapewright.ir.tensor.movement import Movable
from shapewright.ir.tensor.staging import captured, is_array, is_staging

Operand: TypeAlias = "Tensor | Size | float"
Axes: TypeAlias = int | Sequence[int] | None


class Tensor(Movable):
    """A value in a graph under construction. It has a dtype and a shape, but no data.

    Operands broadcast as in NumPy. Scalars take the tensor's dtype; tensors are never promoted.
    """

    __slots__ = ()
    __array_ufunc__ = None  # So NumPy leaves `array * tensor` to this class.

    def __bool__(self) -> NoReturn:
        raise type_error("a traced tensor has no value to branch on", "use where(condition, a, b)")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise type_error(
            "a traced tensor has no values to give NumPy", "compute with shapewright.tensor"
        )

    def __iter__(self) -> NoReturn:
        raise type_error("a traced tensor can't be iterated", "use split, chunk or scan")

    def __add__(self, other: Operand) -> Tensor:
        return elementwise(Op.ADD, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise(Op.MUL, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self * -1

    def __sub__(self, other: Operand) -> Tensor:
        # NumPy would wrap around in negating an unsigned array.
        return self + -(as_tensor(other, self.dtype) if hasattr(other, "dtype") else other)

    def __rsub__(self, other: Operand) -> Tensor:
        return -self + other

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIVF, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIVF, other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return elementwise(Op.DIV, self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return elementwise(Op.MOD, self, other)

    def __pow__(self, exponent: float) -> Tensor:
        return self * self if exponent == 2 else _composite("power", self, exponent=exponent)

    def __abs__(self) -> Tensor:
        return _composite("absolute", self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return _composite("matmul", self, as_tensor(other, self.dtype))

    def __rmatmul__(self, other: Operand) -> Tensor:
        return as_tensor(other, self.dtype) @ self

    def __eq__(self, other: Any) -> Any:
        """Of each element, in a traced function. An operator's `forward` may rely on identity."""
        if not (is_staging() and (isinstance(other, Tensor | Real) or is_array(other))):
            return NotImplemented
        other = as_tensor(other, self.dtype)
        return ~(self ^ other) if self.dtype is DType.BOOL else _composite("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        is_equal = self.__eq__(other)
        return is_equal if is_equal is NotImplemented else ~is_equal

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
        is_half = not {dtype, self.dtype}.isdisjoint((DType.F16, DType.BF16))
        if is_half and DType.F32 not in (dtype, self.dtype):
            return self.cast(DType.F32).cast(dtype)
        return Tensor(build.cast(self.node, dtype))

    def sum(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """Add up along `axes`, or along all of them."""
        return self._reduce(Op.ADD, axes, keepdim, SUM_BLOCK)

    def max(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The greatest value along `axes`. NaN wins."""
        return self._reduce(Op.MAX, axes, keepdim)

    def min(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The least value along `axes`. NaN wins."""
        return -(-self).max(axes, keepdim)

    def mean(self, axes: Axes = None, keepdim: bool = False) -> Tensor:
        """The average along `axes`, or along all of them."""
        folded = self._axes(axes)
        return _composite("mean", self, axes=folded, keepdim=keepdim) if folded else self

    def _axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.rank))
        return tuple(sorted({*map(self.axis, [axes] if isinstance(axes, int) else axes)}))

    def _reduce(self, op: Op, axes: Axes, keepdim: bool, block: int = 0) -> Tensor:
        folded = self._axes(axes)
        if not folded:
            return self
        leading = self.permute(*folded, *(axis for axis in range(self.rank) if axis not in folded))
        result = Tensor(build.reduce(leading.node, op, len(folded), block))
        if keepdim:
            return result.reshape([1 if axis in folded else n for axis, n in enumerate(self.shape)])
        return result

    def _logical(self) -> Tensor:
        if self.dtype is not DType.BOOL:
            raise type_error(f"&, | and ~ take bools, not {self}")
        return self


def scalar(value: Size | float, dtype: DType = DType.F32) -> Tensor:
    """A number or a size as a tensor of rank 0."""
    if isinstance(value, Expr):
        return Tensor(build.size(value)).cast(dtype)
    return Tensor(build.const(value, dtype))


def full(shape: Sequence[Size], value: Size | float, dtype: DType = DType.F32) -> Tensor:
    """A tensor with `value` everywhere."""
    return scalar(value, dtype).expand(shape)


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """`operand`, made a tensor of `dtype` if it is a scalar or an array."""
    if isinstance(operand, Tensor):
        return operand
    return Tensor(captured(operand, dtype)) if is_array(operand) else scalar(operand, dtype)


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
    dtype = next((each.dtype for each in values if isinstance(each, Tensor)), None)
    if dtype is None:
        dtype = DType.F32 if any(isinstance(each, float) for each in values) else DType.I64
    tensors = [as_tensor(operand, dtype) for operand in operands]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return Tensor(build.elementwise(op, *(tensor.expand(shape).node for tensor in tensors)))


def _composite(name: str, *operands: Tensor, **attributes: Any) -> Tensor:
    from shapewright.ir.composites import apply  # They are written with this class.

    return Tensor(apply(name, [operand.node for operand in operands], attributes))
