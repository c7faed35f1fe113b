"""The solved network: its table, JSON, costs, differences and diagrams."""

from shapewright.plan.contracts import check_port_name, read_inputs, read_shape, read_shapes
from shapewright.plan.forecast import Forecast
from shapewright.plan.graph import Annotation, Graph, Input, Measure, Node, Output, Ref, Stated
from shapewright.plan.limits import Limits
from shapewright.plan.nodes import PlanNode, PlanPort, format_shape
from shapewright.plan.plan import Plan
from shapewright.plan.solving import solve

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
