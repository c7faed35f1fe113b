"""Python's arithmetic and comparisons on constants and sizes, bounded in the size of results."""

from __future__ import annotations

import ast
import math

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.dims import Expr, bounds, divide_exactly
from shapewright.language.building.values import SEQUENCES, Value, describe, parts, tensors_in
from shapewright.language.syntax.operations import BINARY, COMPARISONS

MAX_INTEGER_BITS = 256
MAX_ITEMS = 16_384
MAX_SIZE_TERMS = 64


def is_number(value: Value) -> bool:
    """Whether `value` is an int or a float. A bool is neither."""
    return type(value) in (int, float)


def calculate(operation: ast.operator, left: Value, right: Value) -> Value:
    """`left` and `right`, neither a tensor, combined as Python would."""
    sign, function = BINARY[type(operation)]
    if not is_defined(operation, left, right):
        raise _inapplicable(sign, left, right)
    if _explodes(sign, left, right):
        raise _too_large()
    if (sign in ("/", "//", "%") and right == 0) or (sign == "**" and left == 0 and right < 0):
        raise ShapewrightError("E_ARGUMENT", "division by zero")
    if type(left) in SEQUENCES and type(right) in SEQUENCES:
        right = type(left)(right)
    try:
        result = function(left, right)
    except OverflowError:
        raise _too_large() from None
    if isinstance(result, complex):
        raise ShapewrightError("E_ARGUMENT", f"({left}) ** {right} is not a real number")
    return bounded(result)


def truncated(values: tuple[Value, ...]) -> Value:
    """The result of `int`."""
    if len(values) != 1 or type(values[0]) not in (int, float, bool, Expr):
        given = listed(map(describe, values), "and") or "nothing"
        fix = 'for a tensor, write cast(h, "int64")' if tensors_in(values) else None
        raise ShapewrightError("E_ARGUMENT", f"int takes one number, not {given}", fix=fix)
    return values[0] if isinstance(values[0], Expr) else int(values[0])


def compare(operation: ast.cmpop, left: Value, right: Value) -> bool:
    """A comparison whose result is known before the network runs."""
    sign, function = COMPARISONS[type(operation)]
    if sign in ("is", "is not") and (left is None or right is None):
        return function(left, right)
    if tensors_in(left) or tensors_in(right):
        raise ShapewrightError("E_SYNTAX", f"{sign} compares constants, not tensors")
    if not any(isinstance(part, Expr) for part in parts((left, right))) or left == right:
        try:
            return function(*((0, 0) if isinstance(left, Expr) else (left, right)))
        except TypeError:
            raise _inapplicable(sign, left, right) from None
    if isinstance(left, int | Expr) and isinstance(right, int | Expr) and "in" not in sign:
        low, high = bounds(left - right)
        outcomes = {function(gap, 0) for gap in (low, high, min(max(0, low), high))}
        if len(outcomes) == 1:
            return outcomes.pop()
    raise _inapplicable(sign, left, right)


def truth(value: Value) -> bool:
    """Whether a condition holds."""
    if tensors_in(value):
        raise ShapewrightError(
            "E_SYNTAX",
            "a condition cannot depend on a tensor",
            fix="`if` chooses while the network is built; `where` chooses while it runs",
        )
    return compare(ast.NotEq(), value, 0) if isinstance(value, Expr) else bool(value)


def bounded(value: Value) -> Value:
    """`value`, unless it is too large to go on computing with."""
    match value:
        case int():
            fits = value.bit_length() <= MAX_INTEGER_BITS
        case float():
            fits = math.isfinite(value)
        case Expr():
            factors = (value.constant, *value.terms.values())
            fits = len(value.terms) <= MAX_SIZE_TERMS and all(
                factor.bit_length() <= MAX_INTEGER_BITS for factor in factors
            )
            fits = fits and len(str(value)) <= MAX_ITEMS // 16
        case str():
            fits = len(value) <= MAX_ITEMS
        case _:
            fits = len(parts(value)) <= MAX_ITEMS
    if not fits:
        raise _too_large()
    return value


def is_defined(operation: ast.operator, left: Value, right: Value) -> bool:
    """Whether `calculate` takes such operands. Sizes allow only exact integer arithmetic."""
    sign, _ = BINARY[type(operation)]
    kinds = {type(left), type(right)}
    if kinds <= {int, float}:
        return sign != "@"
    if kinds <= {int, Expr}:
        divides = sign in ("//", "%") and isinstance(right, int)
        return sign in ("+", "-", "*") or divides or _cancels(sign, left, right)
    if sign == "+":
        return kinds <= {*SEQUENCES} or kinds == {str}
    return sign == "*" and kinds in ({tuple, int}, {list, int})


def _cancels(sign: str, left: Value, right: Value) -> bool:
    return sign == "//" and isinstance(left, Expr) and divide_exactly(left, right) is not None


def _explodes(sign: str, left: Value, right: Value) -> bool:
    """Whether the result would be too large even to compute."""
    if sign == "**" and isinstance(left, int) and isinstance(right, int):
        return (abs(left).bit_length() - 1) * right > MAX_INTEGER_BITS and left != 0
    if sign == "*" and (type(left) in SEQUENCES or type(right) in SEQUENCES):
        items, count = (left, right) if type(left) in SEQUENCES else (right, left)
        return bool(len(parts(items)) * count > 2 * MAX_ITEMS)
    return False


def _inapplicable(sign: str, left: Value, right: Value) -> ShapewrightError:
    for part in parts((left, right)):
        if isinstance(part, Expr):
            return not_fixed(part)
    formats = isinstance(left, str) and sign == "%"
    return ShapewrightError(
        "E_SYNTAX" if formats else "E_ARGUMENT",
        f"cannot apply {sign} to {describe(left)} and {describe(right)}",
    )


def not_fixed(size: Expr) -> ShapewrightError:
    """The fault of needing the value of a size that has none yet."""
    return ShapewrightError(
        "E_ARGUMENT",
        f"this needs the value of {describe(size)}, which the lines before it do not fix",
        fix="state that size, or use it only with + - * and with // or % by an integer",
    )


def _too_large() -> ShapewrightError:
    return ShapewrightError(
        "E_RESOURCE",
        f"this value is too large: numbers are finite and fit {MAX_INTEGER_BITS} bits, "
        f"and strings and tuples hold at most {MAX_ITEMS:,} items",
    )
