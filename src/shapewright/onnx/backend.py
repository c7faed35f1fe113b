"""A back end for `onnx.backend`, and so for ONNX's own test runner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.extras import import_extra
from shapewright.native.arrays import in_order
from shapewright.onnx.session import InferenceSession

onnx = import_extra("onnx", "onnx", "the ONNX back end")
_base = import_extra("onnx.backend.base", "onnx", "the ONNX back end")


class BackendRep(_base.BackendRep):  # type: ignore[misc, name-defined]
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **ignored: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list of them or a mapping. Results have positions and names."""
        if not isinstance(inputs, Mapping):
            names = [each.name for each in self._session.get_inputs()]
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(names, in_order(names, given, {}), strict=True))
        results = _base.namedtupledict("Outputs", [x.name for x in self._session.get_outputs()])
        return results(*self._session.run(None, inputs))  # type: ignore[no-any-return]


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **ignored: Any) -> bool:
    """Whether every operator has an entry. One may still refuse its attributes."""
    try:
        prepare(model, device)
    except ShapewrightError:
        return False
    return True


def prepare(model: Any, device: str = "CPU", **ignored: Any) -> BackendRep:
    """`model` is a `ModelProto`, a path or bytes."""
    if not supports_device(device):
        raise ShapewrightError("E_UNSUPPORTED", f"models run on the CPU, not on {device}")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return BackendRep(InferenceSession(source))


def run_model(model: Any, inputs: Any, device: str = "CPU", **ignored: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: Any,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **ignored: Any,
) -> tuple[Any, ...]:
    """One `NodeProto`, with an array for each of its inputs that has a name."""
    helper, names = onnx.helper, list(filter(None, node.input))
    feeds = dict(zip(names, map(np.asarray, in_order(names, inputs, {})), strict=True))
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", ports, outputs), opset_imports=[opset]
    )
    return run_model(model, feeds, device)
