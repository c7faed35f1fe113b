"""Python's type hints, where a config annotates with one of them instead of a shape."""

from __future__ import annotations

import ast

from shapewright.dims import Expr
from shapewright.language.building.values import SEQUENCES, Tensor

_ANYTHING: tuple[type, ...] = (Tensor, *SEQUENCES, dict, str, bool, int, float, Expr, type(None))
_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int, Expr),
    "float": (int, float, Expr),
    "bool": (bool,),
    "str": (str,),
    "dict": (dict,),
    "Any": _ANYTHING,
    **dict.fromkeys(("Tensor", "Symbol"), (Tensor,)),
    **dict.fromkeys(("tuple", "list", "Tuple", "List", "Sequence"), SEQUENCES),
}


def hinted_types(annotation: ast.expr | None) -> tuple[type, ...]:
    """The types that a hint such as `int | None` or `torch.Tensor` allows; empty for a shape."""
    match annotation:
        case ast.Constant(None):
            return (type(None),)
        case ast.Name(name) | ast.Attribute(ast.Name(), name) | ast.Constant(str(name)):
            return _TYPES.get(name.rpartition(".")[2], ())
        case ast.BinOp(left, ast.BitOr(), right) if hinted_types(left) and hinted_types(right):
            return hinted_types(left) + hinted_types(right)
        case ast.Subscript(ast.Name("Optional"), inner) if hinted_types(inner):
            return (*hinted_types(inner), type(None))
        case ast.Subscript(container) if hinted_types(container) in (SEQUENCES, (dict,)):
            return hinted_types(container)
    return ()
