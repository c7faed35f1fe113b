"""The signs of arithmetic and comparison that the language has, and what each computes."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

from shapewright.language.building.values import Value

BINARY: dict[type[ast.AST], tuple[str, Callable[[Value, Value], Value]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.MatMult: ("@", operator.matmul),
}
COMPARISONS: dict[type[ast.AST], tuple[str, Callable[[Value, Value], bool]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.In: ("in", lambda item, items: item in items),
    ast.NotIn: ("not in", lambda item, items: item not in items),
    ast.Is: ("is", lambda a, b: type(a) is type(b) and a == b),
    ast.IsNot: ("is not", lambda a, b: type(a) is not type(b) or a != b),
}
