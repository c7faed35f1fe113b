"""Connects the layers of a network to the nodes that they were built from."""

from __future__ import annotations

import re
import traceback
from functools import partial
from weakref import WeakKeyDictionary

from torch import nn

from shapewright.diagnostics import ShapewrightError
from shapewright.plan.nodes import PlanNode, format_shape
from shapewright.plan.plan import Plan

# Not an attribute, which would tie the pickle of a plain `nn.Linear` to its operator.
_origins: WeakKeyDictionary[nn.Module, tuple[PlanNode, str]] = WeakKeyDictionary()
# Sharding and synchronising change a layer's class, but not what it computes.
_DISTRIBUTED = re.compile(r"^FSDP|^Sync(?=BatchNorm)|(?<=BatchNorm)\dd$")


def remember_origins(plan: Plan, layers: nn.ModuleDict) -> None:
    """Let `origin_of` know the layers of a network."""
    for layer, node in _with_nodes(plan, layers):
        if node.operator.forward is not None:
            _origins[layer] = node, plan.dtype


def origin_of(layer: nn.Module) -> tuple[PlanNode, str]:
    """The node that a layer was built from, and its plan's dtype."""
    if layer not in _origins:
        message = f"{layer!r:.60} is not a layer that was built from an operator's forward"
        raise ShapewrightError("E_ARGUMENT", message, fix='pass a layer such as model["n0"]')
    return _origins[layer]


def show_arguments(layer: nn.Module, node: PlanNode) -> None:
    """Let a generated layer print its node's arguments, as PyTorch's own layers do."""
    if node.operator.forward is not None and type(layer).extra_repr is nn.Module.extra_repr:
        text = ", ".join(f"{name}={value!r}" for name, value in node.args.items())
        vars(layer)["extra_repr"] = partial(str, text)


def layer_settings(plan: Plan, layers: nn.ModuleDict) -> dict[str, list[str]]:
    """By node id, the class and the options of each part of its layer."""
    return {
        node.id: [
            f"{_DISTRIBUTED.sub('', type(part).__name__)}({part.extra_repr()})"
            for part in layer.modules()
        ]
        for layer, node in _with_nodes(plan, layers)
        if node.operator.forward is not None
    }


def note_failed_node(plan: Plan, layers: nn.ModuleDict, error: Exception) -> None:
    """Add a note to an error that was raised inside one of the layers."""
    nodes = {id(layer): node for layer, node in _with_nodes(plan, layers)}
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    node = next((nodes[id(each)] for each in callers if id(each) in nodes), None)
    if node is None or (isinstance(error, ShapewrightError) and error.node == node.id):
        return
    source = node.source
    place = "".join(f", {key} {source[key]}" for key in ("line", "column") if key in source)
    shapes = ", ".join(f"{port}={format_shape(each)}" for port, each in node.input_sizes.items())
    alias = node.operator.alias
    error.add_note(f"raised inside node {node.id!r} ({alias}{place}), which takes {shapes}")


def _with_nodes(plan: Plan, layers: nn.ModuleDict) -> list[tuple[nn.Module, PlanNode]]:
    """Each layer with its node. A user may have taken some layers away."""
    nodes = {f"n_{node.id}": node for node in plan.nodes}
    return [(layer, nodes[name]) for name, layer in layers.items() if name in nodes]
