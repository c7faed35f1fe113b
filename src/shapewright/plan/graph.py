"""The unsolved graph, which a front end hands to the solver."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from shapewright.diagnostics import Span
from shapewright.dims import Size, Symbol
from shapewright.operators import Call
from shapewright.solver import Condition

# A shape as the user stated it. None is an extent to be solved for.
Stated: TypeAlias = tuple[Size | None, ...]


class Ref(NamedTuple):
    """A tensor: an output port of a node or, with `node` None, an input of the network."""

    node: str | None
    port: str

    def __str__(self) -> str:
        return f"input:{self.port}" if self.node is None else f"node:{self.node}/{self.port}"


class Input(NamedTuple):
    """An input of the network. Without a dtype it has the plan's."""

    shape: Stated
    dtype: str | None = None
    span: Span | None = None


class Output(NamedTuple):
    """An output of the network, with its shape if that was stated."""

    ref: Ref
    shape: Stated | None = None
    span: Span | None = None


class Annotation(NamedTuple):
    """A shape, and perhaps a dtype, that the user demands of a tensor."""

    ref: Ref
    shape: Stated
    dtype: str | None = None
    span: Span | None = None


class Measure(NamedTuple):
    """`tensor.shape[axis]`. A negative axis counts from the end."""

    ref: Ref
    axis: int
    span: Span | None = None


class Node(NamedTuple):
    """One call of an operator.

    `init`, `trainable` and `tie` are as the user wrote them, and None if absent. `shares` is the
    id of a node whose whole state this one uses. `scope` lists the enclosing macro calls, and
    `trainable_default` is the `trainable` of the innermost that has one.
    """

    id: str
    call: Call
    inputs: Mapping[str, Ref]
    span: Span | None = None
    init: Any = None
    trainable: Any = None
    tie: Any = None
    shares: str | None = None
    scope: tuple[str, ...] = ()
    trainable_default: bool | None = None


@dataclass(frozen=True, slots=True)
class Graph:
    """Nodes in execution order, and everything that is stated about their tensors.

    `variables` holds the first variable that was bound to each tensor, in the order of binding.
    `measures` defines the symbols that stand for other tensors' sizes in arguments and shapes.
    `requirements` are conditions on the inputs' symbols, as a saved plan has them.
    The `optional` inputs have defaults, and need not be read.
    """

    nodes: Sequence[Node]
    inputs: Mapping[str, Input]
    outputs: Mapping[str, Output]
    dtype: str = "float32"
    variables: Mapping[Ref, str] = field(default_factory=dict)
    annotations: Sequence[Annotation] = ()
    measures: Mapping[Symbol, Measure] = field(default_factory=dict)
    frontend: str = "python_config@1"
    requirements: Sequence[Condition] = ()
    optional: Collection[str] = ()
