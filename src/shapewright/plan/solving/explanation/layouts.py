"""Tells from the declarations of the layers around a tensor on which axis its channels are."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from shapewright.operators import Shapes
from shapewright.plan.graph import Ref
from shapewright.plan.solving.network import Network


class Channels(Enum):
    """`FIRST` is `[B, C, L]` or `[B, C, H, W]`, and `LAST` is `[B, T, D]`."""

    FIRST = auto()
    LAST = auto()


def layout_at(view: Shapes, port: str) -> Channels | None:
    """What a node's port is declared to have; None if its declaration does not say."""
    args, pattern = view.call.args, view.call.operator.port(port).pattern
    if "channels_last" in args:
        return Channels.LAST if args["channels_last"] else Channels.FIRST
    names = [axis.name or "" for axis in pattern.head[1:]] if pattern else []
    if names and names[0].startswith("C"):
        return Channels.FIRST
    given = view.call.operator.inputs[0].pattern
    adds_last_axis = pattern and pattern.tail and given and given.tail == ()
    return Channels.LAST if len(names) == 2 or adds_last_axis else None


def layout_of(network: Network, ref: Ref) -> Channels | None:
    """What the nearest layer that says so gave a tensor."""
    layouts = (layout_at(view, view.outputs[0]) for view in _lineage(network, ref))
    return next(filter(None, layouts), None)


def _lineage(network: Network, ref: Ref) -> Iterator[Shapes]:
    """The nodes behind a tensor, by way of their first inputs, as far as axes keep their roles."""
    while (view := network.views.get(ref.node or "")) is not None:
        if view.call.operator.port(ref.port).pattern is None and not layout_at(view, ref.port):
            return
        yield view
        ref = next(iter(view.node.inputs.values()))
