"""Puts into words that a port is given another dtype than it takes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from shapewright.diagnostics import Edit, Note, ShapewrightError
from shapewright.plan.graph import Graph, Ref
from shapewright.plan.solving.explanation.attempts import Variants
from shapewright.plan.solving.network import Network


def wrong_dtypes(variants: Variants) -> Iterator[ShapewrightError]:
    """An error for each such port."""
    network = variants.original.network
    graph, redeclared = network.graph, set[str]()
    for node_id, port in network.mistyped:
        node = network.views[node_id].node
        ref, wanted = node.inputs[port], node.call.operator.port(port).dtype
        needed, found = graph.dtype if wanted == "compute" else wanted, network.dtypes[ref]
        origin = network.views[ref.node].node.span if ref.node else graph.inputs[ref.port].span
        fix, edits = f'convert it with cast("{wanted}")', list[Edit]()
        name = _input_behind(network, ref)
        if name and _suits_all(variants, name, needed):
            declaration, edits = _declaration(graph, name, needed)
            fix = f"declare the input as {declaration}; or {fix}"
            edits = [] if name in redeclared else edits
            redeclared.add(name)
        yield ShapewrightError(
            "E_DTYPE",
            f"{node.call.operator.alias} needs {needed} for {port}, "
            f"but {network.name(ref)} is {found}",
            span=node.span,
            notes=[Note(f"this is {found}", origin)] if origin else (),
            fix=fix,
            edits=edits,
            node=node.id,
        )


def _input_behind(network: Network, ref: Ref) -> str | None:
    """The input from which a tensor has its dtype, if it is only a part or a copy of one."""
    while ref.node is not None:
        node = network.views[ref.node].node
        source = node.call.operator.port(ref.port).dtype
        if source not in node.inputs:
            return None
        ref = node.inputs[source]
    return ref.port


def _suits_all(variants: Variants, name: str, dtype: str) -> bool:
    """Whether no other layer needs the input to keep the dtype that it has."""
    network = variants.original.network
    inputs = {**network.graph.inputs, name: network.graph.inputs[name]._replace(dtype=dtype)}
    trial = variants.attempt(replace(network.graph, inputs=inputs))
    return trial is not None and set(trial.network.mistyped) < set(network.mistyped)


def _declaration(graph: Graph, name: str, dtype: str) -> tuple[str, list[Edit]]:
    """How to give an input a dtype, in the place where its shape is stated."""
    span = graph.inputs[name].span
    if span is None:
        value, option = f'"{dtype}"', f"{dtype}:SHAPE"
        if list(graph.inputs) != ["x"]:
            value, option = f'{{"{name}": {value}}}', f"{name}={option}"
        return f"{dtype}, with input_dtype={value} or --input {option}", []
    bracketed = re.fullmatch(r"\w*\[([^][]*)\]|\(([^()]*)\)", span.text)
    text = f"{dtype}[{(bracketed[1] or bracketed[2]) if bracketed else span.text}]"
    return " ".join(text.split()), [Edit(span, text)]
