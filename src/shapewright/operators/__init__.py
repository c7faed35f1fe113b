"""Operators, each declared once in a folder per category, and the means to declare more."""

from shapewright.operators.arguments import OURS, REQUIRED, Arg, Formula, Policy
from shapewright.operators.binding import Call, bind_arguments, bind_inputs
from shapewright.operators.classes import operator
from shapewright.operators.declaration import NAME, NODE_KEYWORDS, Args, Example, Operator, declare
from shapewright.operators.ports import COMPUTE_DTYPES, DATA_DTYPES, DTYPES, RANKS, Port
from shapewright.operators.registry import Registry
from shapewright.operators.shapes import Shapes
from shapewright.operators.view import NodeView

__all__ = [
    "COMPUTE_DTYPES",
    "DATA_DTYPES",
    "DTYPES",
    "NAME",
    "NODE_KEYWORDS",
    "OURS",
    "RANKS",
    "REQUIRED",
    "Arg",
    "Args",
    "Call",
    "Example",
    "Formula",
    "NodeView",
    "Operator",
    "Policy",
    "Port",
    "Registry",
    "Shapes",
    "bind_arguments",
    "bind_inputs",
    "declare",
    "operator",
]
