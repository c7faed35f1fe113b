"""Traces a model from its inputs' shapes alone: to make it one module, or to print its shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.importers import segments
from shapewright.importers.dtypes import port_dtype
from shapewright.importers.onnx.interface import Port
from shapewright.importers.stages import CALLS, ENTROPY
from shapewright.importers.tracing import NeedsDataError, Tracer
from shapewright.importers.values import Operand, Value
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.module import Module
from shapewright.module.signature import format_sizes

if TYPE_CHECKING:
    from shapewright.importers.onnx.network import Network


def as_module(network: Network) -> tuple[Module, Mapping[str, Array]]:
    try:
        tracer, results = _traced(network, {})
    except NeedsDataError as error:
        raise _not_whole(f"what its node {error} does depends on data") from None
    if {ENTROPY, CALLS} & set(tracer.stored.values()):
        raise _not_whole("it draws random numbers")
    outputs = dict(zip(network.outputs, results, strict=True))
    ports: Mapping[str, Port | Value] = {**network.interface.inputs, **outputs}
    for name, each in ports.items():
        if each.dtype != NUMPY_DTYPES[port_dtype(each.dtype)]:
            raise _not_whole(f"{name} is {each.dtype.name}, which the IR lacks")
    inputs = {slot: node for node, slot in tracer.stored.items()}
    if len(inputs) < len(network.inputs) or any(each.is_empty for each in results):
        raise _not_whole("an input or output is empty")
    nodes = {name: each.at_port().node for name, each in outputs.items()}
    module, _ = segments.cut(inputs, nodes, tracer.sizes, tracer.origins, tracer.weights)
    return module, {key: tracer.weights[key] for key in module.state}


def describe(network: Network) -> str:
    """A table of the nodes with their shapes, as far as those follow from the inputs' shapes."""
    seen: dict[int, Sequence[Operand]] = {}
    tracers: list[Tracer] = []
    notes = []
    try:
        _traced(network, seen, tracers)
    except NeedsDataError as error:
        notes.append(f"What the node {error} does depends on data, so later shapes are not known.")
    sizes, listing = tracers[-1].sizes, network.parsed().listing

    def text(operand: Operand) -> str:
        if not isinstance(operand, Value):
            return "-" if operand is None else f"a sequence of {len(operand)}"
        return operand.dtype.name + format_sizes(map(sizes.simplified, operand.shape))

    rows = [
        (
            "",
            f"input {slot!r}",
            network.interface.inputs[slot].dtype.name
            + format_sizes(map(sizes.simplified, node.shape)),
        )
        for node, slot in tracers[-1].stored.items()
        if slot in network.inputs
    ]
    rows += [(str(n), listing.line(n), ", ".join(map(text, seen[n]))) for n in sorted(seen)]
    width = max((len(name) for _, name, _ in rows), default=0)
    guards = (each._replace(size=sizes.simplified(each.size)) for each in sizes.guards)
    if stated := ", ".join(dict.fromkeys(str(g) for g in guards if not isinstance(g.size, int))):
        notes.append(f"These shapes hold where {stated}.")
    return "\n".join([*(f"{n:>5}  {name:{width}}  {shapes}" for n, name, shapes in rows), *notes])


def _traced(
    network: Network, seen: dict[int, Sequence[Operand]], tracers: list[Tracer] | None = None
) -> tuple[Tracer, list[Value]]:
    def at(batch: int) -> tuple[Tracer, list[Value]]:
        slots = dict.fromkeys((ENTROPY, CALLS), np.zeros((), np.int64))
        for name, shape in network.typical_shapes(batch).items():
            dtype = NUMPY_DTYPES[port_dtype(network.interface.inputs[name].dtype)]
            slots[name] = np.broadcast_to(np.zeros((), dtype), shape)
        tracer = Tracer(slots, None)
        if tracers is not None:
            tracers.append(tracer)
        seen.clear()
        with tracer.active():
            results = network.parsed().translate(network.inputs, network.outputs, seen)
            return tracer, [each.settled() for each in results]

    try:
        return at(2)  # A batch of one would be taken to broadcast.
    except ShapewrightError as error:
        if error.code != "E_CONSTRAINT":
            raise
    try:
        return at(1)
    except ShapewrightError as error:
        raise error.replace(fix=error.fix or "give sizes that the model takes as hints") from None


def _not_whole(reason: str) -> ShapewrightError:
    return ShapewrightError(
        "E_UNSUPPORTED",
        f"this model can be run, but is not one module to save, quantise or export: {reason}",
        fix="keep the ONNX file, and load it where it is needed",
    )
