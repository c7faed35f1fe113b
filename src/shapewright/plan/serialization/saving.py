"""Writes a plan as canonical JSON, and computes its digests.

The layout is HNDL's. What HNDL cannot express is in extra keys that appear only when used, so a
network that both can express has one semantic digest.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from shapewright.plan.nodes import PlanNode
from shapewright.plan.plan import Plan

VERSIONS = {"format_version": 1, "schema_version": 1, "resolution_version": 1}

# Keys that say how a network was written, not what it computes.
_INCIDENTAL = ("artifact_digest", "semantic_digest", "format_version", "frontend", "variables")
_INCIDENTAL_IN_NODES = ("source", "provenance")


def to_json(plan: Plan) -> str:
    document = _document(plan)
    for node, entry in zip(plan.nodes, document["nodes"], strict=True):
        entry |= {"source": node.source, "provenance": node.provenance}
    document["semantic_digest"] = plan.semantic_digest
    document["artifact_digest"] = artifact_digest_of(document)
    return _canonical(document)


def semantic_digest(plan: Plan) -> str:
    return semantic_digest_of(_document(plan))


def semantic_digest_of(document: Mapping[str, Any]) -> str:
    nodes = [_without(node, _INCIDENTAL_IN_NODES) for node in document["nodes"]]
    return _sha256(_without(document, _INCIDENTAL) | {"nodes": nodes})


def artifact_digest_of(document: Mapping[str, Any]) -> str:
    return _sha256(_without(document, ("artifact_digest",)))


def _document(plan: Plan) -> dict[str, Any]:
    document: dict[str, Any] = {
        **VERSIONS,
        "dtype": plan.dtype,
        "frontend": plan.frontend,
        "input_shape": plan.input_shape,
        "input_dtype": plan.input_dtype,
        "output_shape": plan.output_shape,
        "output_ref": plan.output_ref,
        "nodes": [_node(node) for node in plan.nodes],
        "variables": {name: str(ref) for name, ref in plan.variables.items()},
    }
    if plan.named_inputs:
        document["inputs"] = [
            {"name": name, "shape": port.shape, "dtype": port.dtype}
            for name, port in plan.inputs.items()
        ]
    if plan.named_outputs:
        document["outputs"] = [
            {"name": name, "shape": port.shape, "ref": str(port.ref)}
            for name, port in plan.outputs.items()
        ]
    if plan.defaults:
        document["defaults"] = plan.defaults
    if plan.requirements:
        document["requirements"] = sorted(plan.requirements)
    return document


def _node(node: PlanNode) -> dict[str, Any]:
    entry = {
        "id": node.id,
        "op": node.op,
        "args": node.args,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "input_shapes": node.input_shapes,
        "output_shapes": node.output_shapes,
        "initialization": node.initialization,
        "trainability": node.trainability,
    }
    if node.overrides.ties:
        entry["tie"] = {path: str(target) for path, target in node.overrides.ties.items()}
    if node.overrides.shares:
        entry["shares"] = node.overrides.shares
    return entry


def _without(mapping: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _canonical(value: Any) -> str:
    return json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=dict
    )


def _sha256(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode(errors="surrogatepass")).hexdigest()
