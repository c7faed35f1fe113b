"""The solved network.

The files here define the values that users hold, and pickles name them. The folders make a plan
from a graph, or something else from a plan.
"""

from importlib import import_module
from typing import Any

from shapewright.plan.graph import Annotation, Graph, Input, Measure, Node, Output, Ref, Stated
from shapewright.plan.limits import Limits
from shapewright.plan.nodes import PlanNode, PlanPort, format_shape
from shapewright.plan.plan import Plan
from shapewright.plan.solving import solve
from shapewright.plan.solving.contracts import check_port_name, read_inputs, read_shape, read_shapes
from shapewright.plan.solving.forecast import Forecast

__all__ = [
    "Annotation",
    "Forecast",
    "Graph",
    "Input",
    "Limits",
    "Measure",
    "Node",
    "Output",
    "Plan",
    "PlanNode",
    "PlanPort",
    "Ref",
    "Stated",
    "check_port_name",
    "format_shape",
    "read_inputs",
    "read_shape",
    "read_shapes",
    "solve",
]


def __getattr__(name: str) -> Any:
    # These need the tracer, which resolving does without.
    homes = {"PlanDiff": "diff", "PlanProfile": "profile", "NodeProfile": "profile"}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{homes[name]}"), name)
