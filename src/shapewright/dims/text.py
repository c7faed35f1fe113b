"""Reads a size back from the text that `str` gives."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from shapewright.diagnostics import ShapewrightError
from shapewright.dims.expressions import Size, Symbol, clamp

MAX_TEXT_LENGTH = 1000
MAX_TERMS = 256


def parse_size(text: str, known: Mapping[str, Symbol] | None = None) -> Size:
    """Parse integers, names, `+ - * // %`, `clamp` and brackets. Unknown names are any size."""

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return value
            case ast.Name(id=name):
                return (known or {}).get(name, Symbol(name)).expr
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.Call(
                func=ast.Name(id="clamp"), args=[value_node, low_node, high_node], keywords=[]
            ):
                low, high = read(low_node), read(high_node)
                if isinstance(low, int) and isinstance(high, int) and low <= high:
                    return clamp(read(value_node), low, high)
            case ast.BinOp(left=left, op=operator, right=right):
                size = _apply(operator, read(left), read(right))
                if isinstance(size, int) or len(size.terms) <= MAX_TERMS:
                    return size
        raise ValueError

    try:
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError):
        raise ShapewrightError(
            "E_SCHEMA",
            f"{text[:80]!r} is not a size",
            fix="write an integer, a name, or a short expression such as 2*B or (H - 1) // 2 + 1",
        ) from None


def _apply(operator: ast.operator, left: Size, right: Size) -> Size:
    match operator, right:
        case ast.Add(), _:
            return left + right
        case ast.Sub(), _:
            return left - right
        case ast.Mult(), _:
            return left * right
        case ast.FloorDiv(), int(divisor) if divisor:
            return left // divisor
        case ast.Mod(), int(divisor) if divisor:
            return left % divisor
    raise ValueError
