"""Static ranges of integer and bool nodes.

These rules decide which programs are valid, so they are exactly as strong as the format says.
Symbolic ends survive only sums and scaling. Those are exact modulo 2^64, so an offset whose
symbolic interval lies inside an axis is right even if a step on the way to it wrapped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from shapewright.dims import Size, bounds
from shapewright.ir.nodes import DType, Interval, Node, Op

WHOLE_RANGE = {
    DType.BOOL: (0, 1),
    DType.I8: (-(2**7), 2**7 - 1),
    DType.I32: (-(2**31), 2**31 - 1),
    DType.I64: (-(2**63), 2**63 - 1),
}

_Ends = tuple[Size, Size] | None


def interval(node: Node) -> tuple[int, int]:
    """The least and greatest value of an integer or bool node, whatever its symbols stand for."""
    least, most = WHOLE_RANGE[node.dtype]
    low, high = bounds(node.interval.low)[0], bounds(node.interval.high)[1]
    return (low, high) if least <= low and high <= most else (least, most)


def derive_interval(node: Node) -> Interval:
    """The interval of a new node, from those of its operands."""
    least, most = WHOLE_RANGE[node.dtype]
    rule = _RULES.get(node.op)
    ends = rule(node) if rule else None
    if ends is None:
        return Interval(least, most)
    low, high = bounds(ends[0])[0], bounds(ends[1])[1]
    if node.dtype is DType.BOOL:
        return Interval(int(low > 0 or high < 0), int(low != 0 or high != 0))
    is_symbolic = not (isinstance(ends[0], int) and isinstance(ends[1], int))
    if is_symbolic and node.dtype is DType.I64:
        return Interval(*ends)
    return Interval(low, high) if least <= low and high <= most else Interval(least, most)


def has_interval_rule(node: Node) -> bool:
    """Whether anything narrower than the whole dtype can be known of this op."""
    return node.op in _RULES


def _span(values: Iterable[int]) -> _Ends:
    found = list(values)
    return min(found), max(found)


def _union(nodes: Iterable[Node]) -> _Ends:
    return _span(end for node in nodes for end in interval(node))


def _corners(node: Node) -> tuple[int, int, int, int]:
    return *interval(node.operands[0]), *interval(node.operands[1])


def _add(node: Node) -> _Ends:
    x, y = (operand.interval for operand in node.operands)
    return x.low + y.low, x.high + y.high


def _mul(node: Node) -> _Ends:
    x, y = (operand.interval for operand in node.operands)
    for scaled, factor in ((x, y), (y, x)):
        if factor.low == factor.high:
            least, most = bounds(factor.low)
            if least >= 0:
                return scaled.low * factor.low, scaled.high * factor.low
            if most <= 0:
                return scaled.high * factor.low, scaled.low * factor.low
    a, b, c, d = _corners(node)
    return _span((a * c, a * d, b * c, b * d))


def _max(node: Node) -> _Ends:
    a, b, c, d = _corners(node)
    return max(a, c), max(b, d)


def _div(node: Node) -> _Ends:
    a, b, divisor, d = _corners(node)
    if divisor != d:
        return None
    return _span((a // divisor, b // divisor)) if divisor else (-1, -1)


def _mod(node: Node) -> _Ends:
    a, b, divisor, d = _corners(node)
    if divisor != d:
        return None
    if divisor == 0:
        return a, b
    if a // divisor == b // divisor:
        return _span((a % divisor, b % divisor))
    return (0, divisor - 1) if divisor > 0 else (divisor + 1, 0)


def _xor(node: Node) -> _Ends:
    a, b, c, d = _corners(node)
    return (a ^ c, a ^ c) if a == b and c == d else None


def _shl(node: Node) -> _Ends:
    a, b, c, d = _corners(node)
    bits = node.dtype.itemsize * 8
    counts = range(c, min(d, c + bits - 1) + 1)
    return _span(end << (count % bits) for count in counts for end in (a, b))


def _cmplt(node: Node) -> _Ends:
    if node.operands[0].dtype.is_float:
        return None
    a, b, c, d = _corners(node)
    return int(b < c), int(a < d)


def _where(node: Node) -> _Ends:
    condition, chosen, otherwise = node.operands
    low, high = condition.interval
    if low == high:
        return (chosen if low else otherwise).interval
    return _union((chosen, otherwise))


def _cast(node: Node) -> _Ends:
    (source,) = node.operands
    return None if source.dtype.is_float else interval(source)


_RULES: dict[Op, Callable[[Node], _Ends]] = {
    Op.CONST: lambda node: (int(node.attrs["value"]),) * 2,
    Op.ADD: _add,
    Op.MUL: _mul,
    Op.MAX: _max,
    Op.DIV: _div,
    Op.MOD: _mod,
    Op.XOR: _xor,
    Op.SHL: _shl,
    Op.CMPLT: _cmplt,
    Op.WHERE: _where,
    Op.CAST: _cast,
    Op.STACK: lambda node: _union(node.operands),
    Op.INDEX: lambda node: node.operands[0].interval,
    Op.CALL: lambda node: node.operands[0].interval,
    Op.PARAM: lambda node: node.attrs["limits"],
    Op.RANGE: lambda node: (0, max(interval(node.operands[0])[1] - 1, 0)),
    Op.SIZE: lambda node: (node.attrs["size"],) * 2,
    Op.IOTA: lambda node: (0, node.shape[0] - 1),
    Op.STEP: lambda node: (0, node.attrs["length"] - 1),
}
