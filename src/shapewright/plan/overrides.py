"""Reads a node's `init=`, `trainable=` and `tie=`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.plan.graph import Graph, Node

if TYPE_CHECKING:
    from shapewright.tensor.init import Init

MAX_OVERRIDES = 256


class UnknownTieError(ShapewrightError):
    """A tie names a node that the graph does not have."""


class Target(NamedTuple):
    """A state tensor, by its node's id and its path in that node."""

    node: str
    path: str

    def __str__(self) -> str:
        return f"{self.node}.{self.path}"


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the user says about one node's state. The mappings are keyed by path."""

    init: Mapping[str, Init] = field(default_factory=dict)
    trainable_default: bool | None = None
    trainable: Mapping[str, bool] = field(default_factory=dict)
    ties: Mapping[str, Target] = field(default_factory=dict)
    shares: str | None = None

    def targets(self, paths: Iterable[str]) -> dict[str, Target]:
        """What each path is tied to, given the paths of the node's whole state."""
        shared = {path: Target(self.shares, path) for path in paths} if self.shares else {}
        return {**shared, **self.ties}


NO_OVERRIDES = Overrides()


def read_overrides(graph: Graph) -> tuple[dict[str, Overrides], list[ShapewrightError]]:
    """The overrides of each node that has any, by id, and the faults in them."""
    nodes = [
        node
        for node in graph.nodes
        if not (node.init is node.trainable is node.tie is node.shares is None)
        or node.trainable_default is not None
        or node.call.operator.presets
    ]
    ids: dict[str, str] = {}
    if nodes:
        ids = {name: ref.node for ref, name in reversed([*graph.variables.items()]) if ref.node}
        ids |= {node.id: node.id for node in graph.nodes}
    overrides, faults = {}, []
    for node in nodes:
        try:
            overrides[node.id] = _read(node, ids)
        except ShapewrightError as error:
            faults.append(error.at(node.span, node.id))
    return overrides, faults


def _read(node: Node, ids: Mapping[str, str]) -> Overrides:
    whole = node.trainable if isinstance(node.trainable, bool) else None
    flags = _by_path(node.trainable if whole is None else None, "trainable", "E_TRAINABILITY")
    whole = node.trainable_default if whole is None else whole
    for path, flag in flags.items():
        if not isinstance(flag, bool):
            message = f"trainable[{path!r}] must be True or False, not {flag!r}"
            raise ShapewrightError("E_TRAINABILITY", message)
    inits = _by_path(node.init, "init", "E_INITIALIZATION")
    ties = _by_path(node.tie, "tie", "E_SCHEMA")
    if presets := node.call.operator.presets:
        inits = {**presets.get("init", {}), **inits}
        flags = {**presets.get("trainable", {}), **flags} if whole is None else flags
        ties = {path: f"{node.id}.{to}" for path, to in presets.get("tie", {}).items()} | ties
    return Overrides(
        {path: _initialiser(value) for path, value in inits.items()},
        whole,
        flags,
        {path: _target(value, ids) for path, value in ties.items()},
        None if node.shares is None else _node_id(node.shares, ids),
    )


def _by_path(value: Any, keyword: str, code: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        message = f'{keyword} must map paths such as "weight" to values, not be {value!r:.60}'
        raise ShapewrightError(code, message)
    if len(value) > MAX_OVERRIDES:
        message = f"{keyword} has {len(value)} entries; the limit is {MAX_OVERRIDES}"
        raise ShapewrightError("E_RESOURCE", message)
    for path in value:
        if not isinstance(path, str) or not all(path.split(".")):
            raise ShapewrightError(code, f"{path!r} in {keyword} is not the path of a parameter")
    return dict(value)


def _initialiser(value: Any) -> Init:
    from shapewright.tensor import init

    return value if isinstance(value, init.Init) else init.from_json(value)


def _target(value: Any, ids: Mapping[str, str]) -> Target:
    name, _, path = value.partition(".") if isinstance(value, str) else ("", "", "")
    if not (name and path):
        message = f'a tie names a node and a path, such as "tokens.weight", not {value!r:.60}'
        raise ShapewrightError("E_SCHEMA", message)
    return Target(_node_id(name, ids), path)


def _node_id(name: Any, ids: Mapping[str, str]) -> str:
    if not isinstance(name, str) or name not in ids:
        near = closest(str(name), ids)
        raise UnknownTieError(
            "E_BINDING",
            f"there is no node or variable {name} to tie to",
            fix=f"did you mean {near}?" if near else None,
        )
    return ids[name]
