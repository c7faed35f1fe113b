"""What differs between two plans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from shapewright.diagnostics import ShapewrightError
from shapewright.plan.nodes import PlanNode, Shape, format_shape
from shapewright.plan.plan import Plan

Changes: TypeAlias = Mapping[str, tuple[Any, Any]]

_OF_NODES = ("op", "args", "inputs", "input_shapes", "output_shapes")
_OF_PLANS = ("dtype", "inputs", "outputs", "requirements", "defaults")


@dataclass(frozen=True)
class PlanDiff:
    """Nodes are matched by id. Each change is a pair: the old value, then the new one.

    `modified_nodes` gives each node's changes by field, `shape_deltas` those of its first output,
    and `contract` those of the plan's dtype, inputs, outputs, requirements and defaults.
    """

    added_nodes: tuple[str, ...]
    removed_nodes: tuple[str, ...]
    modified_nodes: Mapping[str, Changes]
    shape_deltas: Mapping[str, tuple[Shape, Shape]]
    contract: Changes
    param_delta: int
    flop_delta: int
    same_digest: bool

    @property
    def identical(self) -> bool:
        return self.same_digest

    @property
    def parameter_delta(self) -> int:
        return self.param_delta

    def summary(self) -> str:
        """One line for each change."""
        if self.identical:
            return "The plans are identical."
        lines = [f"~ {change}" for change in _described(self.contract)]
        lines += [f"- {name}" for name in self.removed_nodes]
        lines += [f"+ {name}" for name in self.added_nodes]
        for name, changes in self.modified_nodes.items():
            lines.append(f"~ {name}: {'; '.join(_described(changes))}")
        totals = f"Parameters: {self.param_delta:+,}  FLOPs: {self.flop_delta:+,}"
        return "\n".join([*(lines or ["The nodes are in another order."]), totals])

    __str__ = summary


def diff(old: Plan, new: Plan) -> PlanDiff:
    if not isinstance(new, Plan):
        raise ShapewrightError("E_ARGUMENT", f"diff takes a plan, not {type(new).__name__}")
    before, after = ({node.id: node for node in plan.nodes} for plan in (old, new))
    kept = [(node, after[name]) for name, node in before.items() if name in after]
    changes = {a.id: _changes(_fields(a), _fields(b)) for a, b in kept}
    shapes = {a.id: (_first_shape(a), _first_shape(b)) for a, b in kept}
    ends = ({name: _plain(getattr(plan, name)) for name in _OF_PLANS} for plan in (old, new))
    return PlanDiff(
        added_nodes=tuple(name for name in after if name not in before),
        removed_nodes=tuple(name for name in before if name not in after),
        modified_nodes={name: changed for name, changed in changes.items() if changed},
        shape_deltas={name: pair for name, pair in shapes.items() if pair[0] != pair[1]},
        contract=_changes(*ends),
        param_delta=new.parameter_count - old.parameter_count,
        flop_delta=new.profile().forward_flops - old.profile().forward_flops,
        same_digest=old.semantic_digest == new.semantic_digest,
    )


def _fields(node: PlanNode) -> dict[str, Any]:
    fields = {name: getattr(node, name) for name in (*_OF_NODES, "initialization", "trainability")}
    fields |= {"tie": node.source.get("tie", {}), "shares": node.overrides.shares}
    return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any) -> Any:
    return {k: _plain(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _first_shape(node: PlanNode) -> Shape:
    return node.output_shapes[node.outputs[0]]


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _described(changes: Changes, prefix: str = "") -> list[str]:
    parts = []
    for name, (old, new) in changes.items():
        if isinstance(old, dict) and isinstance(new, dict):
            bare = name in ("args", "input_shapes", "output_shapes")
            parts += _described(_changes(old, new), prefix if bare else f"{prefix}{name}.")
        else:
            shown = (format_shape(each) if type(each) is tuple else each for each in (old, new))
            parts.append(f"{prefix}{name} {' -> '.join(map(str, shown))}")
    return parts
