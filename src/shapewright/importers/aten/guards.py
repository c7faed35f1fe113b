"""States as our guards the conditions on sizes under which PyTorch traced an exported program.

They are not in its graph. A branch on a size leaves one, and so may a decomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, ToFloat, TruncToInt
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from shapewright import dims
from shapewright.dims import Size
from shapewright.importers.aten.operands import exact_ratio
from shapewright.importers.aten.operators.sizes import ARITHMETIC
from shapewright.importers.tracing import tracer
from shapewright.importers.values import at_most, equal, fixed

_OVER_ONE = ValueRanges(2, int_oo)


def _quotient(a: Size, b: Size) -> Size:
    """Conditions ask for a count of parts, so that is kept fixed, and not their length."""
    if isinstance(b, int):
        return a // b
    if (exact := dims.divide_exactly(a, b)) is not None:
        return exact
    count = tracer().sizes.example(a) // tracer().sizes.example(b)
    at_most(count * b, a)
    at_most(a + 1, (count + 1) * b)
    return count


def _differs(a: Size, b: Size) -> bool:
    """A guard is a range, and that of the square lets `a` lie on either side of `b`."""
    if tracer().sizes.proved_at_most(a, b) or tracer().sizes.proved_at_most(b, a):
        return not equal(a, b)
    return at_most(1, (a - b) * (a - b))


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": ARITHMETIC["add"],
    "Mul": ARITHMETIC["mul"],
    "Max": ARITHMETIC["sym_max"],
    "Min": ARITHMETIC["sym_min"],
    **dict.fromkeys(("Pow", "PowByNatural"), ARITHMETIC["pow"]),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _quotient),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a - _quotient(a, b) * b),
    "Equality": equal,
    "Unequality": _differs,
    "LessThan": ARITHMETIC["le"],
    "StrictLessThan": ARITHMETIC["lt"],
    "GreaterThan": ARITHMETIC["ge"],
    "StrictGreaterThan": ARITHMETIC["gt"],
    "And": ARITHMETIC["and_"],
}


def require_guards(environment: ShapeEnv, sizes: Mapping[object, Size]) -> None:
    """`sizes` has PyTorch's symbols. It takes each to be over 1, which its graphs do not need."""
    for stated in dict.fromkeys(environment.replace(each.expr) for each in environment.guards):
        condition = stated.replace(TruncToInt, _truncated)
        symbols = condition.free_symbols
        if not (symbols and symbols <= sizes.keys()):
            continue
        if not _is_known(condition):  # Such as arithmetic in floats.
            for each in symbols:
                fixed(sizes[each])
        elif not bound_sympy(condition, dict.fromkeys(symbols, _OVER_ONE)).lower:
            _evaluated(condition, sizes)


def _truncated(product: Any) -> Any:
    """A scaled size, as `int(0.5 * size)` in a resize, in integers if that is exact."""
    scale, size = product.as_coeff_Mul()
    if isinstance(size, ToFloat) and (ratio := exact_ratio(float(scale))):
        return FloorDiv(size.args[0] * ratio[0], ratio[1])
    return TruncToInt(product)


def _is_known(expression: Any) -> bool:
    if expression.is_Symbol or expression.is_Integer:
        return True
    name = type(expression).__name__
    return (name in _OPERATIONS or name == "Or") and all(map(_is_known, expression.args))


def _evaluated(expression: Any, sizes: Mapping[object, Size]) -> Any:
    """Its value in this call, with the guards that keep it so."""
    if expression.is_Symbol:
        return tracer().sizes.simplified(sizes[expression])
    if expression.is_Integer:
        return int(expression)
    parts, evaluate = expression.args, partial(_evaluated, sizes=sizes)
    if type(expression).__name__ == "Or":  # One side that holds is enough.
        examples = {each: tracer().sizes.example(sizes[each]) for each in expression.free_symbols}
        return any(evaluate(each) for each in parts if each.xreplace(examples))
    return reduce(_OPERATIONS[type(expression).__name__], map(evaluate, parts))
