"""Parses a model, checks that every operator is supported, and translates it for a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from shapewright.diagnostics import ShapewrightError, Source, Span, counted
from shapewright.importers.dtypes import carrier
from shapewright.importers.onnx import operators as operators
from shapewright.importers.onnx.files import Files
from shapewright.importers.onnx.graphs import (
    Context,
    Graph,
    domain_of,
    label,
    nodes_of,
    opsets_of,
    require_few_nodes,
    subgraphs,
)
from shapewright.importers.onnx.interface import Interface, Metadata, Port
from shapewright.importers.onnx.table import OLDEST_OPSET
from shapewright.importers.onnx.tensors import Tensors, damaged, dtype_of, without_weights
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Operand, Value, equal, from_slot, unsupported
from shapewright.module.signature import format_sizes


class Parsed:
    def __init__(self, files: Files) -> None:
        try:
            self.proto = without_weights(ModelProto.FromString(memoryview(files.data)), files)
        except (DecodeError, UnicodeDecodeError) as error:
            raise damaged(f"it is cut short, or is no ONNX file ({error})") from None
        if not self.proto.graph.output:
            raise damaged("it has no graph with outputs")
        self._context = Context.of(self.proto, Tensors(files))
        _require_supported(self.proto, self._context)
        self.interface = _interface(self.proto)
        nodes = list(_all_nodes(self.proto.graph))
        self.listing = Source(files.name, "\n".join(map(label, nodes)))
        """A line for each node. Kernels name these as their source lines."""
        self._lines = {tuple(node.output): line for line, node in enumerate(nodes, 1)}

    def translate(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        seen: dict[int, Sequence[Operand]] | None = None,
    ) -> list[Value]:
        """The outputs of the trace that is under way, whose slots hold these inputs.

        `seen` gains the results of each node, by its line.
        """

        def visit(node: NodeProto, results: Sequence[Operand]) -> None:
            line = self._lines[tuple(node.output)]
            tracer().note_origin(nodes_of(results), Span(self.listing, line, 1, line, 1))
            if seen is not None:
                seen[line] = results

        ports = self.interface.inputs | self.interface.overridable
        values = {name: _take(ports[name]) for name in inputs}
        _share_named_axes([(ports[name], value) for name, value in values.items()])
        results = Graph(self.proto.graph, replace(self._context, visit=visit), {})(values, outputs)
        if not all(isinstance(each, Value) for each in results):
            raise unsupported("an output that is no tensor")
        return [each for each in results if isinstance(each, Value)]


def _all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from _all_nodes(inner)


def _take(port: Port) -> Value:
    shape = tracer().slots[port.name].shape
    # ONNX Runtime checks no shape against a scalar's, and programs give it arrays of one number.
    declared = port.shape or [None] * len(shape)
    pairs = zip(declared, shape, strict=False)
    if len(declared) != len(shape) or any(a != b for a, b in pairs if isinstance(a, int)):
        wanted = format_sizes(each or "?" for each in declared)  # type: ignore[misc]
        message = f"the input {port.name} must be {wanted}, not {format_sizes(shape)}"
        raise ShapewrightError("E_RUNTIME", message)
    names = [None if isinstance(n, int) else port.symbol(axis) for axis, n in enumerate(declared)]
    return from_slot(port.name, port.dtype, names)


def _share_named_axes(inputs: Sequence[tuple[Port, Value]]) -> None:
    """Files use one name for axes that need not be equal, so only the graph can tie them.

    Yet those of different inputs nearly always are, and one symbol makes simpler code.
    """
    sizes, first = tracer().sizes, dict[object, tuple[str, Value, int]]()
    for port, value in inputs:
        for axis, name in enumerate(port.shape or ()):
            if name == port.symbol(axis):
                owner, other, place = first.setdefault(name, (port.name, value, axis))
                if owner != port.name and not sizes.example(other.shape[place] - value.shape[axis]):
                    equal(other.shape[place], value.shape[axis])


def _interface(model: ModelProto) -> Interface:
    graph = model.graph
    stored = {each.name for each in graph.initializer}
    stored |= {each.values.name for each in graph.sparse_initializer}
    metadata = Metadata(
        model.producer_name,
        graph.name,
        model.domain,
        model.doc_string,
        graph.doc_string,
        model.model_version,
        {each.key: each.value for each in model.metadata_props},
    )
    return Interface(
        {each.name: _port(each) for each in graph.input if each.name not in stored},
        {each.name: _port(each) for each in graph.input if each.name in stored},
        {each.name: _port(each) for each in graph.output},
        metadata,
    )


def _port(info: ValueInfoProto) -> Port:
    if not isinstance(info.name, str):
        raise damaged(f"the name {info.name!r:.80} is not UTF-8")
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        raise unsupported(
            f"the {kind.removesuffix('_type')} {info.name!r:.80} as an input or output"
        )
    tensor = info.type.tensor_type
    dtype = dtype_of(tensor.elem_type or onnx.TensorProto.FLOAT)
    carrier(dtype)
    if not all(isinstance(each.dim_param, str) for each in tensor.shape.dim):
        raise damaged(f"an axis of {info.name!r:.80} has a name that is not UTF-8")
    shape = tuple(n.dim_value if n.dim_value > 0 else n.dim_param or None for n in tensor.shape.dim)
    return Port(info.name, dtype, shape if tensor.HasField("shape") else None)


def _require_supported(model: ModelProto, context: Context) -> None:
    if any(not 1 <= each < 2**31 for each in context.opsets.values()):
        raise damaged("an opset's version is out of range")
    opset = context.opsets.get("", 1)
    if opset > (newest := onnx.defs.onnx_opset_version()):
        message = f"the model has opset {opset}, and the installed onnx package knows {newest}"
        raise ShapewrightError("E_UNSUPPORTED", message, fix="upgrade the onnx package")
    counts, examples, inlined = Counter[str](), dict[str, str](), dict[int, int]()

    def visit(nodes: Sequence[NodeProto], context: Context) -> int:
        """The number of nodes, with local functions inlined."""
        total = len(nodes)
        for node in nodes:
            meaning = context.meaning(node)
            if meaning is None:
                name = f"{domain_of(node)}.{node.op_type}".removeprefix(".")
                counts[name] += 1
                examples.setdefault(name, node.name or next(iter(node.output), ""))
            elif isinstance(meaning, FunctionProto):
                if id(meaning) not in inlined:
                    inner = context.inner(opsets={**context.opsets, **opsets_of(meaning)})
                    inlined[id(meaning)] = visit(meaning.node, inner)
                total += inlined[id(meaning)]
            total += sum(visit(graph.node, context.inner()) for graph in subgraphs(node))
        return total

    require_few_nodes(visit(model.graph.node, context))
    if counts:
        lines = (
            f"{name!s:.80} ({counted(count, 'node')}, such as {examples[name]!r:.80})"
            for name, count in counts.most_common()
        )
        message = (
            f"the model has {counted(len(counts), 'unsupported operator')}: {', '.join(lines)}"
        )
        fix = f"it has opset {opset}: bring it to {OLDEST_OPSET} with onnx.version_converter"
        raise ShapewrightError("E_UNSUPPORTED", message, fix=fix if opset < OLDEST_OPSET else None)
