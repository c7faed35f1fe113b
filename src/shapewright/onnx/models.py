"""Assembles a translated module into an ONNX model, and writes it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import shapewright
from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.writing import replacing
from shapewright.dims import typical
from shapewright.ir.arrays import Array
from shapewright.ir.nodes import DType, Node, Shape
from shapewright.module import Module, as_module
from shapewright.onnx.primitives import translate
from shapewright.onnx.translation import Translator
from shapewright.onnx.values import ELEMENT_TYPES, Body, Value, needed_by
from shapewright.plan import Plan
from shapewright.plan.tracing.foreign import require_forward
from shapewright.weights import widen
from shapewright.weights.files import BFLOAT16
from shapewright.weights.modules import state_for

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 20
_IR_VERSION = 9
# A protocol buffer holds 2 GiB at most, and the graph needs some of that.
MAX_EMBEDDED_BYTES = 2**31 - 2**27
_MIN_EXTERNAL_BYTES = 1024
_PAGE = 4096


def to_model(
    plan: Plan | Module, state: Mapping[str, Array], metadata: Mapping[str, str] = {}
) -> ModelProto:
    """The plan in eval mode, holding `state`, which must fit it. Symbols stay dynamic."""
    module = _exportable(plan)
    if _state_bytes(module) > MAX_EMBEDDED_BYTES:
        message = "these weights do not fit in one ONNX message"
        raise ShapewrightError("E_RESOURCE", message, fix="write_model puts them beside it")
    writer = _Writer(_onnx().numpy_helper.from_array)
    return writer.model(module, state_for(module, state, keep_bfloat16=True), metadata)


def write_model(
    path: str | os.PathLike[str],
    network: Plan | Module,
    state: Mapping[str, Array],
    metadata: Mapping[str, str] = {},
) -> list[Path]:
    """Write the model, and for weights near 2 GiB or more `PATH.data` too. Returns the files.

    `state` is as `state_for` gives it.
    """
    module = _exportable(network)
    onnx, paths = _onnx(), [Path(path)]
    with ExitStack() as files:
        file = files.enter_context(replacing(path))
        if _state_bytes(module) <= MAX_EMBEDDED_BYTES:
            writer = _Writer(onnx.numpy_helper.from_array)
            file.write(writer.model(module, state, metadata).SerializeToString())
            return paths
        paths.append(Path(f"{os.fspath(path)}.data"))
        data = files.enter_context(replacing(paths[1]))

        def external(array: Array, name: str) -> Any:
            if array.nbytes < _MIN_EXTERNAL_BYTES:
                return onnx.numpy_helper.from_array(array, name)
            data.write(bytes(-data.tell() % _PAGE))  # So that a runtime can map it.
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
            tensor.data_location = tensor.EXTERNAL
            place = {"location": paths[1].name, "offset": data.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(np.ascontiguousarray(array).data)
            return tensor

        file.write(_Writer(external).model(module, state, metadata).SerializeToString())
    return paths


def _onnx() -> Any:
    return import_extra("onnx", "onnx", "exporting to ONNX")


def _exportable(network: Plan | Module) -> Module:
    module = as_module(network)
    if module.has_plan:
        require_forward(plan := module.plan)
        if plan.dtype != "float32":
            message = f"ONNX models are written in float32, and this plan is {plan.dtype}"
            raise ShapewrightError("E_UNSUPPORTED", message, fix='resolve it with dtype="float32"')
    return module


def _state_bytes(module: Module) -> int:
    owners = (each for each in module.state.values() if not each.tied_to)
    return sum(math.prod(map(typical, each.shape)) * each.dtype.itemsize for each in owners)


class _Writer:
    def __init__(self, initializer: Callable[[Array, str], Any]) -> None:
        self._helper, self._initializer = _onnx().helper, initializer
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()

    def model(
        self, module: Module, state: Mapping[str, Array], metadata: Mapping[str, str]
    ) -> ModelProto:
        program = module.program
        given = {node: Value() for node in program.inputs.values()}
        given |= {node: Value(data=state[key]) for key, node in program.weights.items()}
        self._names |= {value: node.attrs["name"] for node, value in given.items()}
        self._taken.update(self._names.values())
        # Initializers are never bfloat16, so a weight that is declared so is cast back.
        given |= {
            node: Value("Cast", (given[node],), {"to": ELEMENT_TYPES[node.dtype]})
            for node in program.weights.values()
            if node.dtype is DType.BF16
        }
        translator = Translator(program, given, translate)
        results = [translator.value(node) for node in program.outputs.values()]
        outputs = {self._unused(name, ".out"): node for name, node in program.outputs.items()}
        needed = needed_by(results)
        graph = self._helper.make_graph(
            [self._node(value) for value in needed if value.op and not value.steps]
            + self._copies(results, list(outputs)),
            "network",
            [self._port(name, node.dtype, node.shape) for name, node in program.inputs.items()],
            [self._port(name, node.dtype, node.shape) for name, node in outputs.items()],
        )
        model: ModelProto = self._helper.make_model(
            graph,
            opset_imports=[self._helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="shapewright",
            producer_version=shapewright.__version__,
            doc_string="".join(f"Requires {each}.\n" for each in module.signature.guards),
        )
        self._helper.set_model_props(model, dict(metadata))
        for value in needed:
            if (data := value.data) is not None:
                data = widen(data) if data.dtype == BFLOAT16 else data
                model.graph.initializer.append(self._initializer(data, self._name(value)))
        return model

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.index:
            return f"{self._name(value.inputs[0])}/{value.index}"
        if value not in self._names:
            self._names[value] = self._unused(f"{value.op or 'Value'}/{len(self._names)}", "_")
        return self._names[value]

    def _unused(self, name: str, suffix: str) -> str:
        """ONNX has one namespace for ports, weights and values."""
        while name in self._taken:
            name += suffix
        self._taken.add(name)
        return name

    def _node(self, value: Value) -> Any:
        inputs, name = list(map(self._name, value.inputs)), self._name(value)
        outputs = [self._name(value.result(index)) for index in range(value.results)]
        body = {"body": self._body(value.body, value.steps, name)} if value.body else {}
        return self._helper.make_node(value.op, inputs, outputs, name, **value.attributes, **body)

    def _body(self, body: Body, around: frozenset[Node], name: str) -> Any:
        results, known = [value for value, _ in body.outputs], around | {body.step}
        names = [f"{name}/next{number}" for number in range(len(results))]
        inside = [each for each in needed_by(results, within=body.step) if each.steps <= known]
        return self._helper.make_graph(
            [self._node(value) for value in inside if value.op] + self._copies(results, names),
            name,
            [
                self._port(self._name(value), dtype, () if position < 2 else None)
                for position, (value, dtype) in enumerate(body.inputs)
            ],
            [self._port(n, dtype, None) for n, (_, dtype) in zip(names, body.outputs, strict=True)],
        )

    def _copies(self, values: Sequence[Value], names: Sequence[str]) -> list[Any]:
        """An output may also be an input, a weight or another output, so each is a copy."""
        return [
            self._helper.make_node("Identity", [self._name(value)], [name], f"Identity/{name}")
            for value, name in zip(values, names, strict=True)
        ]

    def _port(self, name: str, dtype: DType, shape: Shape | None) -> Any:
        sizes = shape and [size if isinstance(size, int) else str(size) for size in shape]
        return self._helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], sizes)
