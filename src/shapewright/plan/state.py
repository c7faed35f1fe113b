"""The parameters and buffers of a plan, after `init`, `trainable` and `tie` are applied."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shapewright.diagnostics import Note, ShapewrightError, closest, combine, listed
from shapewright.ir.nodes import DType
from shapewright.plan.nodes import PlanNode, format_shape
from shapewright.plan.overrides import NO_OVERRIDES, Target
from shapewright.plan.plan import Plan
from shapewright.plan.tracing.foreign import Owners, module_state
from shapewright.tensor import DTYPES, Init, State, init


@dataclass(frozen=True, slots=True)
class StateEntry:
    """One tensor of the state. If `tied_to` is a key, this is another name for that tensor.

    `dtype` is as traced, where float32 stands for the plan's dtype.
    """

    node: str
    path: str
    shape: tuple[int, ...]
    dtype: DType
    init: Init
    is_parameter: bool
    trainable: bool
    tied_to: str | None = None

    @property
    def key(self) -> str:
        return state_key(self.node, self.path)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def state_key(node: str, path: str) -> str:
    return f"nodes.n_{node}.{path}"


def declared_state(plan: Plan, node: PlanNode, owners: Owners) -> Sequence[State]:
    """What the node's `forward` declares, or what its own module holds."""
    if node.operator.forward is not None:
        return plan.tracer.trace(node).state
    return module_state(node, plan.registry, owners)


def collect_state(plan: Plan) -> dict[str, StateEntry]:
    """Every entry by its key. Raises all the faults of overrides, and if the state is too large."""
    claims = Owners()
    states = {n.id: {s.path: s for s in declared_state(plan, n, claims)} for n in plan.nodes}
    entries = {
        Target(node.id, path): _entry(node, state)
        for node in plan.nodes
        for path, state in states[node.id].items()
    }
    changed = [node for node in plan.nodes if node.overrides is not NO_OVERRIDES]
    faults = [fault.at(n.span, n.id) for n in changed for fault in _faults(plan, n, states)]
    if faults:
        raise combine(faults)

    owners = _owners({Target(n.id, p): to for n in changed for p, to in _ties(n, states).items()})
    for node in changed:
        for path, state in states[node.id].items():
            owner = owners.get(Target(node.id, path), Target(node.id, path))
            entries[owner] = _overridden(entries[owner], node, state)
    for target, owner in owners.items():
        shared = entries[owner]
        entries[target] = replace(shared, node=target.node, path=target.path, tied_to=shared.key)

    own = [entry for entry in entries.values() if not entry.tied_to]
    total = sum(entry.size * itemsize(plan, entry.dtype) for entry in own)
    plan.limits.check("max_state_bytes", total, "the size of the state in bytes")
    return {entry.key: entry for entry in entries.values()}


def itemsize(plan: Plan, traced: DType) -> int:
    """The bytes that an element of a traced dtype takes."""
    return (DTYPES[plan.dtype] if traced is DType.F32 else traced).itemsize


def _entry(node: PlanNode, state: State) -> StateEntry:
    learnt = state.is_parameter
    trainable = learnt and node.operator.trainable
    return StateEntry(node.id, state.path, state.shape, state.dtype, state.init, learnt, trainable)


def _overridden(entry: StateEntry, node: PlanNode, state: State) -> StateEntry:
    overrides = node.overrides
    trainable = overrides.trainable.get(state.path, overrides.trainable_default)
    return replace(
        entry,
        init=overrides.init.get(state.path, entry.init),
        trainable=entry.trainable if trainable is None else trainable and entry.is_parameter,
    )


def _ties(node: PlanNode, states: Mapping[str, Mapping[str, State]]) -> dict[str, Target]:
    return node.overrides.targets(states[node.id])


def _owners(ties: Mapping[Target, Target]) -> dict[Target, Target]:
    """The end of each chain of ties. In a ring, the first to be met owns the tensor."""
    owners: dict[Target, Target] = {}
    for start in ties:
        chain: dict[Target, None] = {}
        end = start
        while end in ties and end not in chain and end not in owners:
            chain[end] = None
            end = ties[end]
        owners |= dict.fromkeys(chain, owners.get(end, end))
    return {target: owner for target, owner in owners.items() if target != owner}


def _faults(
    plan: Plan, node: PlanNode, states: Mapping[str, Mapping[str, State]]
) -> Iterator[ShapewrightError]:
    own, overrides = states[node.id], node.overrides
    parameters = {path: state for path, state in own.items() if state.is_parameter}
    for path, start in overrides.init.items():
        if path not in parameters:
            yield _no_such("E_INITIALIZATION", node, path, parameters, own)
            continue
        try:
            init.check_fits(start, own[path].shape, path)
        except ShapewrightError as error:
            yield error
    for path in overrides.trainable:
        if path not in parameters:
            yield _no_such("E_TRAINABILITY", node, path, parameters, own)
    for path, target in _ties(node, states).items():
        other, theirs = plan[target.node], states[target.node]
        if path not in own:
            yield _no_such("E_SCHEMA", node, path, own, own)
        elif target.path not in theirs:
            yield _no_such("E_SCHEMA", other, target.path, theirs, theirs)
        elif _kind(own[path]) != _kind(theirs[target.path]):
            yield ShapewrightError(
                "E_SCHEMA",
                f"{path} is {_kind(own[path])}, so it cannot be tied to {target}",
                notes=[Note(f"{target} is {_kind(theirs[target.path])}", other.span)],
            )


def _kind(state: State) -> str:
    role = "parameter" if state.is_parameter else "buffer"
    dtype = "" if state.dtype is DType.F32 else f" and dtype {state.dtype.value}"
    return f"a {role} of shape {format_shape(state.shape)}{dtype}"


def _no_such(
    code: str, node: PlanNode, path: str, valid: Mapping[str, State], every: Mapping[str, State]
) -> ShapewrightError:
    alias = node.operator.alias
    if path in every:
        return ShapewrightError(code, f"{path} is a buffer of {alias}, not a parameter")
    near = closest(path, valid)
    fix = f"did you mean {near}?" if near else f"it has {listed(list(valid)[:8]) or 'none'}"
    return ShapewrightError(code, f"{alias} has no parameter {path}", fix=fix)
