"""Scalar operations and indices as C expressions that have no undefined behaviour."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from shapewright import dims
from shapewright.compiler.c.prelude import REALS, SCALAR_TYPES, Prelude
from shapewright.compiler.loops.statements import Code, Value
from shapewright.dims import Atom, Clamp, Quotient, Size, Symbol
from shapewright.ir.nodes import DType

OPERATORS = {
    Code.ADD: "+",
    Code.SUB: "-",
    Code.MUL: "*",
    Code.DIV: "/",
    Code.REM: "%",
    Code.AND: "&",
    Code.OR: "|",
    Code.XOR: "^",
    Code.SHL: "<<",
    Code.SHR: ">>",
    Code.LESS: "<",
    Code.EQUAL: "==",
}
WRAPPING = (Code.ADD, Code.SUB, Code.MUL, Code.SHL)
"""On integers these go through unsigned types, since C leaves signed overflow undefined."""

# C's own division rounds towards zero.
_FLOOR_QUOTIENT = "floor_quotient", "a / d - (a % d < 0)"
_FLOOR_REMAINDER = "floor_remainder", "a % d + (a % d < 0) * d"


def scalar_operation(value: Value, names: Sequence[str], prelude: Prelude) -> str:
    """One lane of `value`, given its operands. An operator's result is in parentheses."""
    source, dtype = value.operands[0].dtype, value.dtype
    kind = SCALAR_TYPES[dtype]
    match value.code:
        case Code.SELECT:
            return "({} ? {} : {})".format(*names)
        case Code.FMA:
            function = prelude.fused_multiply_add(dtype.value)
        case Code.CONVERT:
            return f"({kind}){names[0]}"
        case Code.WIDEN:
            return names[1]
        case Code.SQRT | Code.ROUND:
            function = ("sqrt" if value.code is Code.SQRT else "rint") + "f" * (dtype is DType.F32)
        case Code.BITCAST:
            function = prelude.bitcast(source, dtype)
        case code if code in WRAPPING and dtype not in REALS:
            unsigned = f"uint{max(32, 8 * dtype.itemsize)}_t"
            result = f"({kind})(({unsigned})a {OPERATORS[code]} ({unsigned})b)"
            name = f"{code.value}_{dtype.value}"
            function = prelude.helper(kind, name, f"{kind} a, {kind} b", result)
        case code:
            return f"({names[0]} {OPERATORS[code]} {names[1]})"
    return f"{function}({', '.join(map(bare, names))})"


def bare(text: str) -> str:
    """An expression without the parentheses that enclose all of it."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < position == len(text) - 1 else text
    return text


def index(size: Size, names: Mapping[Symbol, str], prelude: Prelude) -> str:
    """A size, in which every symbol is an `int64_t`."""
    if isinstance(size, int):
        return str(size)

    def atom(part: Atom) -> str:
        if isinstance(part, Symbol):
            return names[part]
        if isinstance(part, Clamp):
            return clamped(index(part.value, names, prelude), part.low, part.high, prelude)
        dividend, is_quotient = index(part.dividend, names, prelude), isinstance(part, Quotient)
        if dims.bounds(part.dividend)[0] >= 0:
            return f"({dividend} {'/' if is_quotient else '%'} {part.divisor})"
        name, formula = _FLOOR_QUOTIENT if is_quotient else _FLOOR_REMAINDER
        function = prelude.helper("int64_t", name, "int64_t a, int64_t d", formula)
        return f"{function}({bare(dividend)}, {part.divisor})"

    terms = [
        "*".join([*map(atom, monomial), *([str(factor)] if factor != 1 else [])])
        for monomial, factor in size.terms.items()
    ]
    text = " + ".join(terms)
    if size.constant:
        text += f" {'+' if size.constant > 0 else '-'} {abs(size.constant)}"
    return text if text.isidentifier() else f"({text})"


def clamped(text: str, low: int, high: int | str, prelude: Prelude) -> str:
    """An integer, moved to the nearer end of `low..high` if it lies outside."""
    parameters = "int64_t a, int64_t low, int64_t high"
    function = prelude.helper("int64_t", "clamp", parameters, "a < low ? low : a > high ? high : a")
    return f"{function}({bare(text)}, {low}, {high})"


def magnitude(size: Size, names: Mapping[Symbol, str]) -> str:
    """A double that is at least `abs(size)`, and so can tell whether that would overflow."""
    if isinstance(size, int):
        return repr(float(abs(size)))

    def atom(part: Atom) -> str:
        if isinstance(part, Symbol):
            return names[part]
        if isinstance(part, Clamp):
            return shifted(part.value, max(part.low, 0))
        if isinstance(part, Quotient):
            return f"({shifted(part.dividend, part.divisor - 1)} / {part.divisor})"
        return str(part.divisor)

    def shifted(value: Size, amount: int) -> str:
        return f"({magnitude(value, names)} + {amount})"

    terms = [
        "*".join([magnitude(factor, names), *map(atom, monomial)])
        for monomial, factor in size.terms.items()
    ]
    return f"({' + '.join(terms + [magnitude(size.constant, names)] * bool(size.constant))})"
