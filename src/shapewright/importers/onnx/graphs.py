"""Walks a graph, and translates each node by its entry, its local function or its schema's body."""

from __future__ import annotations

import functools
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from shapewright.diagnostics import ShapewrightError
from shapewright.importers.onnx.calling import call
from shapewright.importers.onnx.table import NEWEST_OPSET, OLDEST_OPSET, Entry, Site, entry_for
from shapewright.importers.onnx.tensors import Tensors, damaged
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Operand, Value, unsupported
from shapewright.ir.errors import InvalidProgramError
from shapewright.ir.nodes import Node

MAX_DEPTH = 32
"""Of subgraphs and functions within each other."""
MAX_NODES = 1_000_000
"""That one trace translates, with functions inlined."""

Scope = MutableMapping[str, Operand]
Meaning = Entry | FunctionProto | OpSchema


def require_few_nodes(count: int) -> None:
    if count > MAX_NODES:
        message = f"with its functions inlined, the model has over {MAX_NODES:,} nodes"
        raise ShapewrightError("E_RESOURCE", message)


def domain_of(named: Any) -> str:
    return "" if named.domain == "ai.onnx" else str(named.domain)


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_used(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    return [*filter(None, node.input), *(n for graph in subgraphs(node) for n in captures(graph))]


def captures(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own |= {each.values.name for each in graph.sparse_initializer}
    own |= {name for node in graph.node for name in node.output}
    used = [name for node in graph.node for name in names_used(node)]
    return [n for n in dict.fromkeys([*used, *(o.name for o in graph.output)]) if n not in own]


def needed_nodes(
    nodes: Sequence[NodeProto], outputs: Sequence[str]
) -> list[tuple[NodeProto, list[str]]]:
    """Those that the outputs need, each after its producers, and with the names that it uses."""
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number:
                raise damaged(f"two nodes give {name!r:.80}")
    order, uses = [], dict[int, list[str]]()
    pending = [(-1, iter(outputs))]
    while pending:
        for name in pending[-1][1]:
            if (found := producers.get(name)) is not None and found not in uses:
                uses[found] = names_used(nodes[found])
                pending.append((found, iter(uses[found])))
                break
        else:
            order.append(pending.pop()[0])
    return [(nodes[number], uses[number]) for number in order[:-1]]


@functools.lru_cache(maxsize=1024)
def schema_for(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def label(node: NodeProto) -> str:
    """Names a node in a message. Many exporters name only its outputs."""
    kind, name = str(node.op_type)[:60], node.name or next(iter(node.output), "")
    return f"{kind if kind.isprintable() else repr(kind)} {name!r:.120}"


@dataclass(frozen=True)
class Context:
    """What the nodes of one graph or function body are read in."""

    tensors: Tensors
    functions: Mapping[tuple[str, str, str], FunctionProto]
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the function whose body this is."""
    depth: int = 0
    visit: Callable[[NodeProto, Sequence[Operand]], None] = lambda node, results: None
    """Is told of each node's results, but for those in functions."""

    @staticmethod
    def of(model: ModelProto, tensors: Tensors) -> Context:
        functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        return Context(tensors, functions, opsets_of(model))

    def inner(self, **changes: Any) -> Context:
        if self.depth >= MAX_DEPTH:
            message = f"subgraphs and functions nest over {MAX_DEPTH} deep"
            raise ShapewrightError("E_RESOURCE", message)
        return replace(self, depth=self.depth + 1, **changes)

    def meaning(self, node: NodeProto) -> Meaning | None:
        """A schema stands for its function body. None is for an operator that is not supported."""
        domain = domain_of(node)
        if function := self.functions.get((domain, node.op_type, node.overload)):
            return function
        opset = self.opsets.get(domain, 1)
        schema = schema_for(domain, node.op_type, opset)
        if not domain and opset < OLDEST_OPSET:
            later = schema_for(domain, node.op_type, OLDEST_OPSET)
            if not (schema and later and later.since_version == schema.since_version):
                return None
        is_known = not schema or schema.since_version <= NEWEST_OPSET
        if is_known and (entry := entry_for(domain, node.op_type, opset)):
            return entry
        has_body = schema and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
        return schema if has_body else None

    def run(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: ChainMap[str, Operand]
    ) -> list[Operand]:
        """The values of `outputs`. A name leaves the innermost scope after its last use."""
        order, own, trace = needed_nodes(nodes, outputs), scope.maps[0], tracer()
        uses = Counter([*outputs, *(name for _, names in order for name in names)])
        trace.live.append(lambda: nodes_of(own.values()))
        try:
            for node, names in order:
                results = self._translate(node, scope)
                self.visit(node, results)
                own.update((n, x) for n, x in zip(node.output, results, strict=False) if uses[n])
                for name in names:
                    uses[name] -= 1
                    if not uses[name]:
                        own.pop(name, None)
            return [_look_up(scope, name) for name in outputs]
        finally:
            trace.live.pop()

    def _translate(self, node: NodeProto, scope: ChainMap[str, Operand]) -> list[Operand]:
        tracer().nodes += 1
        require_few_nodes(tracer().nodes)
        tracer().sizes.asker = label(node)
        try:
            return self._apply(node, scope)
        except ShapewrightError as error:
            if error.node is not None:
                raise
            is_type = isinstance(error, InvalidProgramError) and "_UIR_" in error.code
            code = "E_CONSTRAINT" if is_type else error.code
            raise ShapewrightError(code, error.message, node=label(node), fix=error.fix) from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # An entry takes its attributes to have the types and lengths that the schema states.
            message = f"its attributes or inputs are malformed ({type(error).__name__}: {error})"
            raise ShapewrightError("E_SCHEMA", message, node=label(node)) from error

    def _apply(self, node: NodeProto, scope: ChainMap[str, Operand]) -> list[Operand]:
        meaning, domain = self.meaning(node), domain_of(node)
        if meaning is None:
            raise unsupported("this operator")
        operands = [_look_up(scope, name) if name else None for name in node.input]
        attributes = self._attributes(node.attribute, scope)
        if isinstance(meaning, FunctionProto):
            defaults = self._attributes(meaning.attribute_proto, scope)
            return self._inline(meaning, operands, defaults | attributes, node)
        opset = self.opsets.get(domain, 1)
        schema = schema_for(domain, node.op_type, opset)
        defaults = _defaults(schema) if schema else {}
        if isinstance(meaning, OpSchema):
            body = _function_body(meaning, opset, node, operands, attributes)
            return self._inline(body, operands, defaults | attributes, node)
        site = Site(node.op_type, opset, tuple(map(bool, node.output)))
        return call(meaning, site, schema, operands, attributes, defaults)

    def _inline(
        self,
        function: FunctionProto,
        operands: Sequence[Operand],
        arguments: Mapping[str, Any],
        node: NodeProto,
    ) -> list[Operand]:
        if len(operands) > len(function.input) or any(node.output[len(function.output) :]):
            raise damaged("a node has more inputs or outputs than its function")
        scope = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        wanted = [own for own, name in zip(function.output, node.output, strict=False) if name]
        inner = self.inner(opsets={**self.opsets, **opsets_of(function)}, arguments=arguments)
        inner = replace(inner, visit=Context.visit)
        try:
            results = iter(inner.run(function.node, wanted, ChainMap(scope)))
        except ShapewrightError as error:
            raise error.replace(
                node=f"{label(node)}, at {error.node}" if error.node else None
            ) from error.__cause__
        return [next(results) if name else None for name in node.output]

    def _attributes(self, attributes: Sequence[AttributeProto], scope: Scope) -> dict[str, Any]:
        found = {}
        for each in attributes:
            if not each.ref_attr_name:
                found[each.name] = self._attribute(each, scope)
            elif each.ref_attr_name in self.arguments:
                found[each.name] = self.arguments[each.ref_attr_name]
        return found

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return Graph(attribute.g, self.inner(), scope)
            case AttributeProto.TENSOR:
                return self.tensors.dense(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.sparse(attribute.sparse_tensor)
        return _plain(attribute)


@dataclass(frozen=True)
class Graph:
    """A graph with the names around it. An entry gets one for an attribute such as `body`."""

    proto: GraphProto
    context: Context
    around: Mapping[str, Operand]

    def __call__(
        self, inputs: Mapping[str, Operand], outputs: Sequence[str] | None = None
    ) -> list[Operand]:
        proto, tensors = self.proto, self.context.tensors
        scope: dict[str, Operand] = {}
        for each in proto.initializer:
            if each.name not in inputs:
                # The subgraphs of a file may use one name for different weights.
                name = None if self.context.depth else each.name
                scope[each.name] = Value.of(tensors.dense(each), name=name)
        for sparse in proto.sparse_initializer:
            scope[sparse.values.name] = Value.of(tensors.sparse(sparse))
        names = [each.name for each in proto.output] if outputs is None else outputs
        return self.context.run(proto.node, names, ChainMap(scope | dict(inputs), self.around))  # type: ignore[arg-type]


def _look_up(scope: Scope, name: str) -> Operand:
    if name not in scope:
        raise damaged(f"nothing gives {name!r:.80}, or it depends on itself")
    value = scope[name]
    return value.settled() if isinstance(value, Value) else value


def nodes_of(operands: Iterable[Operand]) -> Iterator[Node]:
    for operand in operands:
        for value in operand if isinstance(operand, list) else [operand]:
            if value is not None and not value.is_empty:
                yield value.tensor.node


def _plain(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return tuple(each.decode() for each in value)
    if attribute.type == AttributeProto.STRING:
        return value.decode()
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(maxsize=1024)
def _defaults(schema: OpSchema) -> dict[str, Any]:
    values = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: _plain(each) for name, each in values.items() if each.type}


def _function_body(
    schema: Any,
    opset: int,
    node: NodeProto,
    operands: Sequence[Operand],
    attributes: Mapping[str, Any],
) -> FunctionProto:
    """The newest body that the opset has, or failing that the first."""
    is_plain = schema.has_function
    versions = (
        schema.function_opset_versions
        if is_plain
        else schema.context_dependent_function_opset_versions
    )
    version = max((each for each in versions if each <= opset), default=min(versions))
    body = FunctionProto()
    if is_plain:
        body.ParseFromString(schema.get_function_with_opset_version(version))
        return body
    resolved = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for each in node.attribute:
        if not each.ref_attr_name:
            resolved.attribute.append(each)
        elif each.name in attributes:
            resolved.attribute.append(onnx.helper.make_attribute(each.name, attributes[each.name]))
    types = [_type_of(each).SerializeToString() for each in operands]
    build = schema.get_context_dependent_function_with_opset_version
    body.ParseFromString(build(version, resolved.SerializeToString(), types))
    if not body.output:
        raise unsupported("this form of the operator")
    return body


def _type_of(operand: Operand) -> onnx.TypeProto:
    if isinstance(operand, list):
        element = _type_of(operand[0]) if operand else onnx.TypeProto()
        return onnx.helper.make_sequence_type_proto(element)
    if operand is None:
        return onnx.TypeProto()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype))
    shape = [size if isinstance(size, int) else None for size in operand.shape]
    return onnx.helper.make_tensor_type_proto(element_type, shape)
