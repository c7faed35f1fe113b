"""The solved network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from shapewright.diagnostics import ShapewrightError, closest
from shapewright.dims import symbols_of
from shapewright.operators import Operator, Registry
from shapewright.operators.registry import is_builtin
from shapewright.plan import symbols, table
from shapewright.plan.graph import Ref
from shapewright.plan.limits import Limits
from shapewright.plan.nodes import PlanNode, PlanPort, Shape, evaluated
from shapewright.solver import Requirements, describe

if TYPE_CHECKING:
    from shapewright.ir.program import Program
    from shapewright.module import Module, Signature
    from shapewright.plan.diff import PlanDiff
    from shapewright.plan.profile import PlanProfile
    from shapewright.plan.state import StateEntry
    from shapewright.plan.tracing.forward import Tracer


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A network with every shape and argument solved. It is immutable, and holds no weights.

    `conditions` is what its symbols must satisfy, and `defaults` what fills each optional input.
    Methods import what they need when called, so that resolving a network stays quick.
    """

    nodes: tuple[PlanNode, ...]
    inputs: Mapping[str, PlanPort]
    outputs: Mapping[str, PlanPort]
    dtype: str
    conditions: Requirements
    variables: Mapping[str, Ref]
    registry: Registry
    limits: Limits
    frontend: str
    defaults: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return table.format_table(self)

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plan) and self.semantic_digest == other.semantic_digest

    def __hash__(self) -> int:
        return hash(self.semantic_digest)

    def __deepcopy__(self, memo: object) -> Plan:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, tuple(getattr(self, each.name) for each in fields(self))

    def __getitem__(self, name: str) -> PlanNode:
        """The node with this id, or else the first that was bound to this variable."""
        if name not in self._nodes_by_name:
            near = closest(str(name), self._nodes_by_name)
            raise KeyError(f"no node {name!r}" + (f"; did you mean {near!r}?" if near else ""))
        return self._nodes_by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._nodes_by_name

    @property
    def input_shape(self) -> Shape:
        """The shape of the first input."""
        return next(iter(self.inputs.values())).shape

    @property
    def input_dtype(self) -> str:
        """The dtype of the first input."""
        return next(iter(self.inputs.values())).dtype

    @property
    def output_shape(self) -> Shape:
        """The shape of the first output."""
        return next(iter(self.outputs.values())).shape

    @property
    def output_ref(self) -> str:
        """The tensor that is the first output."""
        return str(next(iter(self.outputs.values())).ref)

    @property
    def named_inputs(self) -> bool:
        return list(self.inputs) != ["x"]

    @property
    def named_outputs(self) -> bool:
        return list(self.outputs) != ["output"]

    @cached_property
    def is_chain(self) -> bool:
        """Whether each node has one input and one output, and reads the one before it."""
        current = [port.ref for port in self.inputs.values()]
        for node in self.nodes:
            if len(current) > 1 or list(node.refs.values()) != current:
                return False
            current = [Ref(node.id, port) for port in node.outputs]
        return len(current) == 1 and [port.ref for port in self.outputs.values()] == current

    @property
    def has_custom_operators(self) -> bool:
        """If so, the digest does not pin what it computes: it has their names, not their code."""
        return not all(is_builtin(node.operator) for node in self.nodes)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The names of the sizes that vary at run time."""
        sizes = (size for port in self.inputs.values() for size in port.sizes)
        return tuple(dict.fromkeys(s.name for size in sizes for s in sorted(symbols_of(size))))

    @property
    def requirements(self) -> tuple[str, ...]:
        """What the symbols must satisfy, as Python expressions such as `H % 4 == 0`."""
        return tuple(map(describe, self.conditions.conditions))

    def bind(self, /, **values: int) -> Plan:
        """A new plan in which these symbols are fixed."""
        fixed = symbols.read_values(self.symbols, self.conditions, values)

        def bound(ports: Mapping[str, PlanPort]) -> dict[str, PlanPort]:
            return {name: replace(p, sizes=evaluated(p.sizes, fixed)) for name, p in ports.items()}

        return replace(
            self,
            nodes=tuple(node.bind(fixed) for node in self.nodes),
            inputs=bound(self.inputs),
            outputs=bound(self.outputs),
            conditions=self.conditions.given(fixed),
        ).within_limits()

    @cached_property
    def signature(self) -> Signature:
        """The ports and the requirements, in the form that back ends take."""
        from shapewright.plan.tracing.lowering import signature_of

        return signature_of(self)

    def match(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The symbols' values in a call with these input shapes; `E_RUNTIME` if there are none."""
        return self.signature.match(shapes)

    def within_limits(self) -> Plan:
        """This plan, unless one of its tensors is larger than the limits allow."""
        limits = self.limits
        smallest = min(limits.max_dimension, limits.max_elements)
        tensors: list[tuple[PlanNode | None, Any]] = [(None, p.sizes) for p in self.inputs.values()]
        tensors += [(node, sizes) for node in self.nodes for sizes in node.output_sizes.values()]
        for node, sizes in tensors:
            known = [size if type(size) is int else 1 for size in sizes]
            if prod(known) > smallest:
                try:
                    limits.check("max_dimension", max(known), "an extent")
                    limits.check("max_elements", prod(known[1:]), "the size of one sample")
                except ShapewrightError as error:
                    raise (error.at(node.span, node.id) if node else error) from None
        return self

    @cached_property
    def tracer(self) -> Tracer:
        """Traces nodes on their own, once for all that are alike."""
        from shapewright.plan.tracing.forward import Tracer

        return Tracer(self.conditions, self.dtype)

    @cached_property
    def state(self) -> Mapping[str, StateEntry]:
        """Every parameter and buffer by its key, in creation order.

        Raises if an `init`, `trainable` or `tie` does not fit its target.
        """
        from shapewright.plan.state import collect_state

        return collect_state(self)

    @property
    def parameter_count(self) -> int:
        """The number of parameter elements: frozen ones included, shared ones once."""
        entries = self.state.values()
        return sum(entry.size for entry in entries if entry.is_parameter and not entry.tied_to)

    def lower(self) -> Program:
        """The network in eval mode as tensor IR. Weights are named by their state keys."""
        from shapewright.plan.tracing.lowering import lower

        return lower(self)

    def to_module(self) -> Module:
        """The network in the form that back ends take. It is lowered only when that is needed."""
        from shapewright.plan.tracing.lowering import module_of

        return module_of(self)

    def apply(self, state: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        """The output in eval mode, or a dict of several, as a function for `jit` and `grad`."""
        return self.to_module().apply(state, *inputs, **named)

    def apply_training(
        self, state: Mapping[str, Any], key: Any, /, *inputs: Any, **named: Any
    ) -> tuple[Any, dict[str, Any]]:
        """As `apply` in training mode, with the buffers that change. The integer `key` seeds it."""
        return self.to_module().apply_training(state, key, *inputs, **named)

    def split_state(self, state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The trainable parameters, and the rest. A tied tensor is there once, as its owner."""
        return self.to_module().split_state(state)

    @cached_property
    def semantic_digest(self) -> str:
        """A SHA-256 of what the network computes, whichever way it was written."""
        from shapewright.plan.serialization.saving import semantic_digest

        return semantic_digest(self)

    def to_json(self) -> str:
        """The plan as canonical JSON."""
        from shapewright.plan.serialization.saving import to_json

        return to_json(self)

    @staticmethod
    def from_json(
        text: str | bytes, *, registry: Registry | None = None, limits: Any = None
    ) -> Plan:
        """Read what `to_json`, or HNDL, wrote. Digests are verified and shapes solved again."""
        from shapewright.plan.serialization.loading import from_json

        return from_json(text, registry, limits)

    def describe(self) -> str:
        """The table, with the digest, the requirements and where each argument came from."""
        return table.describe(self)

    def profile(
        self, batch_size: int = 1, sequence_lengths: Any = None, **sizes: int
    ) -> PlanProfile:
        """Parameters, arithmetic and memory, with the symbols at these values."""
        from shapewright.plan.profile import profile

        return profile(self, batch_size, sequence_lengths, sizes)

    def diff(self, other: Plan) -> PlanDiff:
        """What changes from this plan to `other`."""
        from shapewright.plan.diff import diff

        return diff(self, other)

    def to_mermaid(self) -> str:
        """A Mermaid flowchart."""
        from shapewright.plan.drawing.mermaid import to_mermaid

        return to_mermaid(self)

    def to_svg(
        self,
        *,
        title: str | None = None,
        depth: int | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> str:
        """A diagram with shapes and costs. Macro calls below `depth` are drawn as one box."""
        from shapewright.plan.drawing.documents import to_svg

        return to_svg(self, title=title, depth=depth, sizes=sizes)

    def to_html(
        self,
        *,
        title: str | None = None,
        depth: int | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> str:
        """The diagram as one self-contained page, in which macro calls fold."""
        from shapewright.plan.drawing.documents import to_html

        return to_html(self, title=title, depth=depth, sizes=sizes)

    def _repr_html_(self) -> str | None:
        from shapewright.plan.drawing.documents import to_notebook

        return to_notebook(self)

    def as_operator(self, alias: str) -> Operator:
        """The whole network as one operator, for `Registry.add`."""
        from shapewright.plan.subgraph import as_operator

        return as_operator(self, alias)

    def to_python_source(self, class_name: str = "Model") -> str:
        """The source of a plain PyTorch class with the same state keys."""
        from shapewright.plan.torch_source.network import python_source

        return python_source(self, class_name)

    @cached_property
    def _nodes_by_name(self) -> dict[str, PlanNode]:
        nodes = {node.id: node for node in self.nodes}
        return {name: nodes[ref.node] for name, ref in self.variables.items() if ref.node} | nodes
