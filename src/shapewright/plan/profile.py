"""What a plan costs, counted from its operators' declarations without building anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import prod
from typing import Any

from shapewright.diagnostics.numbers import checked_number
from shapewright.dims import Size, as_symbol, evaluate, symbols_of
from shapewright.ir.flops import count_flops
from shapewright.operators import Args
from shapewright.plan import symbols
from shapewright.plan.graph import Ref
from shapewright.plan.nodes import PlanNode
from shapewright.plan.plan import Plan
from shapewright.plan.state import StateEntry
from shapewright.plan.table import align
from shapewright.tensor import DTYPES

# Where the caller gives no value for a symbol. `PlanProfile.sizes` says what was used.
TYPICAL_LENGTH = 128
TYPICAL_IMAGE_SIDE = 224


@dataclass(frozen=True, slots=True)
class NodeProfile:
    """One node's costs. A tied tensor counts only for the node that owns it."""

    id: str
    op: str
    total_parameters: int
    active_parameters: int
    forward_flops: int
    activation_bytes: int
    kv_cache_bytes: int

    @property
    def state_bytes(self) -> int:
        """HNDL's other name for `kv_cache_bytes`."""
        return self.kv_cache_bytes

    @property
    def parameters(self) -> int:
        return self.total_parameters

    @property
    def flops(self) -> int:
        return self.forward_flops


@dataclass(frozen=True)
class PlanProfile:
    """The costs of one call, when the plan's symbols have the values in `sizes`.

    FLOPs are two for each multiply-add of a contraction. Active parameters are those that one
    token uses. `uncounted` lists the nodes that are PyTorch modules, whose FLOPs are not known.
    """

    sizes: Mapping[str, int]
    total_parameters: int
    active_parameters: int
    forward_flops: int
    peak_activation_bytes: int
    kv_cache_bytes: int
    nodes: tuple[NodeProfile, ...]
    uncounted: tuple[str, ...] = ()

    @property
    def flops(self) -> int:
        return self.forward_flops

    @property
    def state_bytes(self) -> int:
        """HNDL's other name for `kv_cache_bytes`."""
        return self.kv_cache_bytes

    @property
    def training_flops(self) -> int:
        """The usual estimate: the backward pass costs two forward passes."""
        return 3 * self.forward_flops

    def __getitem__(self, node_id: str) -> NodeProfile:
        for node in self.nodes:
            if node.id == node_id:
                return node
        raise KeyError(f"no node {node_id!r}")

    def to_dict(self) -> dict[str, Any]:
        """The same as plain data, for JSON."""
        return asdict(self) | {"training_flops": self.training_flops}

    def summary(self) -> str:
        """The totals, as a table."""
        at = ", ".join(f"{name}={value}" for name, value in self.sizes.items())
        rows = [
            ("Parameters", f"{self.total_parameters:,}"),
            ("Active parameters", f"{self.active_parameters:,}"),
            ("Forward FLOPs", f"{self.forward_flops:,}"),
            ("Training FLOPs", f"{self.training_flops:,}"),
            ("Peak activations", _bytes(self.peak_activation_bytes)),
            ("Decoding state", _bytes(self.kv_cache_bytes)),
        ]
        if self.uncounted:
            rows.append(("FLOPs not counted", ", ".join(self.uncounted)))
        return f"Profile{at and ' at ' + at}\n{align(rows)}"

    __str__ = summary


def profile(plan: Plan, batch_size: int, lengths: Any, sizes: Mapping[str, int]) -> PlanProfile:
    values = _values(plan, batch_size, {**_named_lengths(plan, lengths), **sizes})
    owned: dict[str, list[StateEntry]] = {node.id: [] for node in plan.nodes}
    for entry in plan.state.values():
        if entry.is_parameter and not entry.tied_to:
            owned[entry.node].append(entry)
    flops: dict[int, Size] = {}

    def measure(node: PlanNode) -> NodeProfile:
        operator, args = node.operator, Args(**node.arguments_at(values))
        key = 0
        if operator.forward is not None:
            trace = plan.tracer.trace(node)  # Nodes that are alike have the very same one.
            if (key := id(trace)) not in flops:
                flops[key] = count_flops(trace.outputs)
        fraction = operator.active_share or (lambda args, path: 1)
        shapes = {p: tuple(_at(size, values) for size in s) for p, s in node.input_sizes.items()}
        cached = operator.cache_elements(args, shapes) if operator.cache_elements else 0
        return NodeProfile(
            node.id,
            operator.alias,
            sum(entry.size for entry in owned[node.id]),
            round(sum(entry.size * fraction(args, entry.path) for entry in owned[node.id])),
            _at(flops.get(key, 0), values),
            sum(tensor_bytes[Ref(node.id, port)] for port in node.outputs),
            cached * DTYPES[plan.dtype].itemsize,
        )

    tensor_bytes = _tensor_bytes(plan, values)
    nodes = tuple(map(measure, plan.nodes))
    return PlanProfile(
        values,
        sum(node.total_parameters for node in nodes),
        sum(node.active_parameters for node in nodes),
        sum(node.forward_flops for node in nodes),
        _peak(plan, tensor_bytes),
        sum(node.kv_cache_bytes for node in nodes),
        nodes,
        tuple(node.id for node in plan.nodes if node.operator.forward is None),
    )


def _named_lengths(plan: Plan, lengths: Any) -> dict[str, int]:
    """`sequence_lengths` by symbol. It is one number, or numbers by symbol or by input."""
    if lengths is None:
        return {}
    if not isinstance(lengths, Mapping):
        lengths = dict.fromkeys(plan.inputs, lengths)
    named: dict[str, int] = {}
    for name, length in lengths.items():
        if name in plan.inputs and name not in plan.symbols:
            varying = filter(None, map(as_symbol, plan.inputs[name].sizes[1:]))
            named |= {symbol.name: length for symbol in varying}
        else:
            named[name] = length
    return named


def _values(plan: Plan, batch_size: int, given: Mapping[str, int]) -> dict[str, int]:
    batch_size = checked_number("batch_size", batch_size, int, least=1)
    typical: dict[str, int] = {}
    for port in plan.inputs.values():
        side = TYPICAL_IMAGE_SIDE if len(port.sizes) > 3 else TYPICAL_LENGTH
        for axis, size in enumerate(port.sizes):
            for symbol in symbols_of(size):
                typical.setdefault(symbol.name, side if axis else batch_size)
                if axis == 0 and batch_size != 1:
                    given = {symbol.name: batch_size, **given}
    values = symbols.read_values(plan.symbols, plan.conditions, given)
    for name in plan.symbols:
        if name not in values:
            rest, wanted = plan.conditions.given(values), typical[name]
            near = rest.nearest(name, {name: wanted})
            if not rest.broken({name: wanted}):
                near.append(wanted)
            chosen = min(near, key=lambda value: abs(value - wanted), default=wanted)
            values = symbols.read_values(plan.symbols, plan.conditions, values | {name: chosen})
    return {name: values[name] for name in plan.symbols}


def _at(size: Size, values: Mapping[str, int]) -> int:
    value = evaluate(size, values)
    assert isinstance(value, int)
    return value


def _tensor_bytes(plan: Plan, values: Mapping[str, int]) -> dict[Ref, int]:
    tensors = [(port.ref, port.sizes, port.dtype) for port in plan.inputs.values()]
    for node in plan.nodes:
        tensors += [(Ref(node.id, p), s, node.dtypes[p]) for p, s in node.output_sizes.items()]
    return {
        ref: prod(_at(size, values) for size in sizes) * DTYPES[dtype].itemsize
        for ref, sizes, dtype in tensors
    }


def _peak(plan: Plan, size_of: Mapping[Ref, int]) -> int:
    """The most that is alive between nodes, if each tensor is freed after its last reader."""
    readers = Counter(ref for node in plan.nodes for ref in node.refs.values())
    readers.update(port.ref for port in plan.outputs.values())
    peak = alive = sum(size_of[port.ref] for port in plan.inputs.values())
    for node in plan.nodes:
        made = [Ref(node.id, port) for port in node.outputs]
        alive += sum(size_of[ref] for ref in made)
        peak = max(peak, alive)
        readers.subtract(node.refs.values())
        alive -= sum(size_of[ref] for ref in {*made, *node.refs.values()} if not readers[ref])
    return peak


def _bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"
