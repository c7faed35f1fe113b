"""Parses a model, checks that every operator is supported, and translates it for a call."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import FunctionProto, ModelProto, NodeProto, ValueInfoProto

from shapewright.diagnostics import ShapewrightError, counted
from shapewright.importers.dtypes import carrier
from shapewright.importers.onnx import operators as operators
from shapewright.importers.onnx.graphs import Context, Graph, domain_of, opsets_of, subgraphs
from shapewright.importers.onnx.interface import Interface, Metadata, Port
from shapewright.importers.onnx.table import OLDEST_OPSET
from shapewright.importers.onnx.tensors import Tensors, damaged, dtype_of
from shapewright.importers.tracing import tracer
from shapewright.importers.values import Value, equal, from_slot, unsupported
from shapewright.ir.format.extended import is_symbol_name


class Parsed:
    def __init__(self, data: bytes, folder: Path | None) -> None:
        try:
            self.proto = ModelProto.FromString(data)
        except DecodeError as error:
            raise damaged(f"it is cut short, or is no ONNX file ({error})") from None
        if not self.proto.graph.output:
            raise damaged("it has no graph with outputs")
        self.tensors = Tensors(folder)
        _require_supported(self.proto, Context.of(self.proto, self.tensors))
        self.interface = _interface(self.proto)

    def translate(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Value]:
        """The outputs of the trace that is under way, whose slots hold these inputs."""
        ports = {**self.interface.inputs, **self.interface.overridable}
        values = {name: _take(ports[name]) for name in inputs}
        _share_named_axes([(ports[name], value) for name, value in values.items()])
        graph = Graph(self.proto.graph, Context.of(self.proto, self.tensors), {})
        results = graph(values, outputs)
        if not all(isinstance(each, Value) for each in results):
            raise unsupported("an output that is no tensor")
        return [each for each in results if isinstance(each, Value)]


def symbol_name(port: Port, axis: int) -> str:
    """The file's name for a free axis if that is a plain word, or else one after its input."""
    name = port.shape[axis] if port.shape else None
    if isinstance(name, str) and is_symbol_name(name):
        return name
    name = f"{re.sub(r'[^A-Za-z0-9]+', '_', port.name)[:40]}_{axis}"
    return name if is_symbol_name(name) else f"axis_{axis}"


def _take(port: Port) -> Value:
    declared = port.shape or [None] * tracer().slots[port.name].ndim
    names = [None if isinstance(n, int) else symbol_name(port, k) for k, n in enumerate(declared)]
    return from_slot(port.name, port.dtype, names)


def _share_named_axes(inputs: Sequence[tuple[Port, Value]]) -> None:
    """Files use one name for axes that need not be equal, so only the graph can tie them.

    Yet those of different inputs nearly always are, and one symbol makes simpler code.
    """
    sizes, first = tracer().sizes, dict[object, tuple[str, Value, int]]()
    for port, value in inputs:
        for axis, name in enumerate(port.shape or ()):
            if isinstance(name, str) and is_symbol_name(name):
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
    shape = tuple(n.dim_value if n.dim_value > 0 else n.dim_param or None for n in tensor.shape.dim)
    return Port(info.name, dtype, shape if tensor.HasField("shape") else None)


def _require_supported(model: ModelProto, context: Context) -> None:
    opset = context.opsets.get("", OLDEST_OPSET)
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        is_old = opset < OLDEST_OPSET
        raise ShapewrightError(
            "E_UNSUPPORTED",
            f"the model has opset {opset}, and {OLDEST_OPSET} to "
            f"{onnx.defs.onnx_opset_version()} can be read",
            fix="convert it with onnx.version_converter" if is_old else "upgrade the onnx package",
        )
    counts, examples, entered = Counter[str](), dict[str, str](), set[int]()

    def visit(nodes: Sequence[NodeProto], context: Context) -> None:
        for node in nodes:
            meaning = context.meaning(node)
            if meaning is None:
                name = f"{domain_of(node)}.{node.op_type}".removeprefix(".")
                counts[name] += 1
                examples.setdefault(name, node.name or next(iter(node.output), ""))
            elif isinstance(meaning, FunctionProto) and id(meaning) not in entered:
                entered.add(id(meaning))
                visit(meaning.node, context.inner(opsets={**context.opsets, **opsets_of(meaning)}))
            for graph in subgraphs(node):
                visit(graph.node, context.inner())

    visit(model.graph.node, context)
    if counts:
        lines = (
            f"{name!s:.80} ({counted(count, 'node')}, such as {examples[name]!r:.80})"
            for name, count in counts.most_common()
        )
        message = (
            f"the model has {counted(len(counts), 'unsupported operator')}: {', '.join(lines)}"
        )
        raise ShapewrightError("E_UNSUPPORTED", message)
