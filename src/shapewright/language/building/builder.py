"""Collects the nodes of a graph, for a config and a Python function alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shapewright.diagnostics import Note, ShapewrightError, Span
from shapewright.dims import Symbol
from shapewright.language.building.placeholders import placeholder_node
from shapewright.language.building.values import Tensor, Value, describe
from shapewright.operators import NAME, NODE_KEYWORDS, Call, Operator, bind_arguments, bind_inputs
from shapewright.plan import Annotation, Graph, Input, Limits, Measure, Node, Output, Ref

_NULL_CODES = {"name": "E_NAME", "init": "E_INITIALIZATION", "trainable": "E_TRAINABILITY"}
_NO_KEYWORDS: tuple[Mapping[str, Value], ...] = ({}, {}, {})
# Floats are left out because 0.0 equals -0.0.
_PLAIN = frozenset((int, bool, str, type(None)))


class GraphBuilder:
    """A graph in the making, with the current tensor and the rules for node ids."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.inputs: dict[str, Input] = {}
        self.nodes: dict[str, Node] = {}
        self.variables: dict[Ref, str] = {}
        self.annotations: list[Annotation] = []
        self.measures: dict[Symbol, Measure] = {}
        self.current: Tensor | None = None
        self._cleared_at: Span | None = None
        self._scope: tuple[str, ...] = ()
        self._prefix = ""
        self._trainable: bool | None = None
        self._calls: dict[object, tuple[Call, bool]] = {}

    def declare(self, inputs: Mapping[str, Input]) -> dict[str, Tensor]:
        """Set the inputs. The first becomes the current tensor."""
        self.inputs = dict(inputs)
        tensors = {name: Tensor(Ref(None, name)) for name in inputs}
        self.current = next(iter(tensors.values()))
        return tensors

    @contextmanager
    def scope(self, name: str, *, trainable: bool | None = None) -> Iterator[None]:
        """Begin the ids of the nodes made meanwhile with `name_`. `trainable` is their default."""
        outer = self._scope, self._prefix, self._trainable
        self._trainable = self._trainable if trainable is None else trainable
        self._scope, self._prefix = (*self._scope, name), f"{self._prefix}{name}_"
        try:
            yield
        finally:
            self._scope, self._prefix, self._trainable = outer

    def call(
        self,
        operator: Operator,
        positional: Sequence[Value],
        keywords: Mapping[str, Value],
        span: Span | None,
        *,
        indices: Sequence[int] = (),
        shares: str | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        """Add a node, in the loop iterations `indices`, and return its result."""
        if operator.variadic and len(positional) > 1 and type(positional[0]) is str:
            positional = (*positional[1:], positional[0])  # As in PyTorch's einsum("ij->i", h).
        count = 0
        room = len(positional) if operator.variadic else len(operator.inputs)
        while count < min(room, len(positional)) and type(positional[count]) is Tensor:
            count += 1
        ports, arguments, options = _sort_keywords(operator, keywords) if keywords else _NO_KEYWORDS
        name = numbered(options["name"], indices) if "name" in options else f"n{len(self.nodes)}"
        leading = positional[:count]
        try:
            if not count and operator.uses_current and operator.inputs[0].name not in ports:
                leading = (self.require_current(operator.alias),)
            inputs = bind_inputs(operator, leading, ports)
            call, returns_tuple = self._bind(
                operator, positional[count:], arguments, options.get("policy"), len(inputs)
            )
        except ShapewrightError as fault:
            raise fault.at(None, self._prefix + name if "name" in options else None) from None
        node = Node(
            self._prefix + name,
            call,
            {port: tensor.ref for port, tensor in inputs.items()},
            span,
            options.get("init"),
            options.get("trainable"),
            self._local_ties(options["tie"]) if "tie" in options else None,
            shares,
            self._scope,
            self._trainable,
        )
        self._add(node)
        if returns_tuple:
            self.current, self._cleared_at = None, span
            return tuple(Tensor(Ref(node.id, port)) for port in call.outputs)
        self.current = Tensor(Ref(node.id, call.outputs[0]))
        return self.current

    def placeholder(
        self, operands: Iterable[Tensor], span: Span, like: Operator | None = None
    ) -> Tensor:
        """Stand in for a faulty call of `operands`, or else of the current tensor."""
        tensors = list(operands) or ([self.current] if self.current else [])
        refs = [tensor.ref for tensor in tensors] or [Ref(None, name) for name in self.inputs]
        node = placeholder_node(f"failed_call_{len(self.nodes)}", refs, span, like)
        self._add(node)
        self.current = Tensor(Ref(node.id, node.call.outputs[0]), failed=True)
        return self.current

    def require_current(self, user: str) -> Tensor:
        """The current tensor, which `user` needs."""
        if not self.inputs:
            message = f"{user} needs a tensor, but the inputs are not declared yet"
            raise ShapewrightError("E_SYNTAX", message, fix="declare them first, with sizes alone")
        if self.current is None:
            raise ShapewrightError(
                "E_CURRENT",
                f"{user} needs one tensor, but the last call returned a tuple",
                notes=[Note("returns a tuple", self._cleared_at)] if self._cleared_at else (),
                fix="name the parts, as in a, b = ..., and use the one you mean",
            )
        return self.current

    def graph(self, outputs: Mapping[str, Output], dtype: str, frontend: str) -> Graph:
        """The finished graph."""
        return Graph(
            nodes=list(self.nodes.values()),
            inputs=self.inputs,
            outputs=outputs,
            dtype=dtype,
            variables=self.variables,
            annotations=self.annotations,
            measures=self.measures,
            frontend=frontend,
        )

    def _bind(
        self,
        operator: Operator,
        positional: Sequence[Value],
        keywords: Mapping[str, Value],
        policy: Value,
        input_count: int,
    ) -> tuple[Call, bool]:
        """A checked call, and whether it returns a tuple. Large networks repeat a few calls."""
        values = (policy, *positional, *keywords.values())
        types = tuple(map(type, values))  # 1, 1.0 and True are equal, but not interchangeable.
        key = (operator, input_count, values, types, *keywords)
        is_plain = _PLAIN.issuperset(types)
        if is_plain and (known := self._calls.get(key)):
            return known
        call = bind_arguments(
            operator, positional, keywords, policy=policy, input_count=input_count
        )
        if is_plain:
            self._calls[key] = call, call.returns_tuple
        return call, call.returns_tuple

    def _add(self, node: Node) -> None:
        if (earlier := self.nodes.get(node.id)) is not None:
            raise ShapewrightError(
                "E_NAME",
                f"two nodes are called {node.id}",
                notes=[Note("the first one", earlier.span)] if earlier.span else (),
                fix="give one of them another name=",
            )
        if len(self.nodes) >= self.limits.max_nodes:
            raise exceeded(self.limits, "max_nodes", "nodes", node.span)
        self.nodes[node.id] = node

    def _local_ties(self, ties: Any) -> Any:
        """Let a tie name a node of the same scope without the scope's prefix."""
        if not self._prefix or not isinstance(ties, Mapping):
            return ties

        def qualified(target: Any) -> Any:
            name = str(target).partition(".")[0]
            local = name not in self.nodes and self._prefix + name in self.nodes
            return (
                self._prefix + target if local and name not in self.variables.values() else target
            )

        return {path: qualified(target) for path, target in ties.items()}


def numbered(name: Value, indices: Sequence[int] = ()) -> str:
    """A name that the user gave, with the indices of the loops around it."""
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise ShapewrightError(
            "E_NAME",
            f"{describe(name)} cannot be a name",
            fix="use a string of lower-case letters, digits and underscores, with a letter first",
        )
    joint = "_" if indices and name[-1].isdigit() else ""
    return name + joint + "_".join(map(str, indices))


def exceeded(limits: Limits, name: str, noun: str, span: Span | None) -> ShapewrightError:
    """The refusal to go past a limit, when it is not known how far past it we would go."""
    limit = getattr(limits, name)
    return ShapewrightError(
        "E_RESOURCE",
        f"the network needs more than {limit:,} {noun}, which is the limit {name}",
        span=span,
        fix=f'raise it with limits={{"{name}": {10 * limit}}}',
    )


def _sort_keywords(
    operator: Operator, keywords: Mapping[str, Value]
) -> tuple[dict[str, Tensor], dict[str, Value], dict[str, Value]]:
    """Tell ports, arguments and the options of every node apart."""
    ports, arguments, options = {}, {}, {}
    for name, value in keywords.items():
        if name in operator.args:
            arguments[name] = value
        elif name in NODE_KEYWORDS:
            if value is None and name != "policy":
                code = _NULL_CODES.get(name, "E_SCHEMA")
                raise ShapewrightError(code, f"{name} cannot be None", fix=f"leave {name} out")
            options[name] = value
        elif (port := operator.input_port(name)) is None:
            arguments[name] = value
        elif type(value) is Tensor:
            ports[name] = value
        elif not (port.optional and value is None):
            message = f"the input {name} of {operator.alias} takes a tensor, not {describe(value)}"
            raise ShapewrightError("E_CAPTURE", message)
    return ports, arguments, options
