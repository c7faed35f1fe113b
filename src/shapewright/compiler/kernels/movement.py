"""Movement ops as maps between indices. None of them copies anything."""

from __future__ import annotations

from collections.abc import Sequence

from shapewright import dims
from shapewright.compiler.kernels.kernel import extent
from shapewright.compiler.sizes import NeedsSizesError
from shapewright.dims import Expr, Size, Symbol
from shapewright.ir.nodes import Node, Op, format_shape

Position = tuple[Size, ...]


class MustSplitError(NeedsSizesError):
    """A reshape divides `axis` by a run-time size, which is exact if it is split by `factor`."""

    def __init__(self, axis: Symbol, factor: Size) -> None:
        super().__init__(f"a reshape divides an axis by {factor}")
        self.axis, self.factor = axis, factor


def source_position(node: Node, index: Position) -> Position:
    """Where in its operand a reshape, permute, flip, expand or window finds this element."""
    shape, attrs = node.operands[0].shape, node.attrs
    match node.op:
        case Op.RESHAPE:
            return _reshape(index, node.shape, shape)
        case Op.PERMUTE:
            return tuple(index[attrs["order"].index(axis)] for axis in range(len(index)))
        case Op.FLIP:
            return replaced(index, attrs["axis"], shape[attrs["axis"]] - 1 - index[attrs["axis"]])
        case Op.EXPAND:
            return tuple(0 if length == 1 else i for i, length in zip(index, shape, strict=False))
    start = index[attrs["axis"]] * attrs["stride"]
    return replaced(index[:-1], attrs["axis"], start + index[-1] * attrs["dilation"])


def result_position(node: Node, index: Position) -> Position:
    """Where a reshape, permute or flip puts this element of its operand."""
    if node.op is Op.RESHAPE:
        return _reshape(index, node.operands[0].shape, node.shape)
    if node.op is Op.PERMUTE:
        return tuple(index[axis] for axis in node.attrs["order"])
    return source_position(node, index)


def replaced(index: Position, axis: int, value: Size) -> Position:
    return (*index[:axis], value, *index[axis + 1 :])


def _reshape(index: Position, shape: Sequence[Size], new_shape: Sequence[Size]) -> Position:
    # Runs of axes with equal products are converted apart, which keeps each expression small.
    result: list[Size] = []
    offset: Size = 0
    elements: Size = 1
    for i, length in zip(index, shape, strict=True):
        offset, elements = offset * length + i, elements * length
        remaining = new_shape[len(result) :]
        for count in range(1, len(remaining) + 1):
            if dims.product(remaining[:count]) == elements:
                result += _unflatten(offset, remaining[:count])
                offset, elements = 0, 1
                break
    if elements != 1:
        raise NeedsSizesError(f"{format_shape(shape)} may not fill {format_shape(new_shape)}")
    return (*result, *[0] * (len(new_shape) - len(result)))


def _unflatten(offset: Size, shape: Sequence[Size]) -> Position:
    """The row-major index of an offset that is in range."""
    index: list[Size] = []
    for length in reversed(shape[1:]):
        offset, rest = _divide(offset, length)
        index.append(rest)
    return (offset, *reversed(index))


def _divide(offset: Size, length: Size) -> tuple[Size, Size]:
    """Quotient and remainder, which must be plain sums if `length` is symbolic."""
    if isinstance(length, int):
        return offset // length, offset % length
    whole: Size = 0
    for atoms, step in dims.by_counters(offset).items():
        if (times := dims.divide_exactly(step, length)) is not None:
            whole += times * (Expr({atoms: 1}, 0) if atoms else 1)
    rest = offset - whole * length
    if dims.at_most(0, rest) and dims.at_most(rest, length - 1):
        return whole, rest
    for axis in sorted(each for each in dims.symbols_of(rest) if each.last is not None):
        factor = dims.divide_exactly(length, dims.slope(rest, axis) or 0)
        if factor is not None and dims.divide_exactly(extent(axis), factor) not in (None, 1):
            raise MustSplitError(axis, factor)
    for atom in (atom for atoms in dims.by_counters(rest) for atom in atoms):
        # An axis of known length, further in, has been divided out already.
        if isinstance(atom, dims.Quotient) and (whole_axis := dims.as_symbol(atom.dividend)):
            factor = length * atom.divisor
            if dims.divide_exactly(extent(whole_axis), factor) not in (None, 1):
                raise MustSplitError(whole_axis, factor)
    raise NeedsSizesError(f"a reshape divides {offset} by {length}")
