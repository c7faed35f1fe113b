"""Runs ONNX models, with the interface of ONNX Runtime."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.files import expanded
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.importers.onnx.files import Source
from shapewright.importers.onnx.interface import Metadata, Port
from shapewright.importers.onnx.network import Network
from shapewright.ir.arrays import Array
from shapewright.native.settings import Settings
from shapewright.onnx.options import SessionOptions

PROVIDER = "CPUExecutionProvider"

_TYPE_NAMES = {"float32": "float", "float64": "double"}


class NodeArg(NamedTuple):
    """An input or output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model that is compiled when it is first run. Calls from several threads are safe."""

    @coding_memory_errors("loading")
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        **ignored: Any,
    ) -> None:
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        settings = Settings.of(getattr(sess_options, "numerics", "fast"), threads or None)
        self._network = Network(path_or_bytes, settings, getattr(sess_options, "hints", None))
        options = SessionOptions(threads, settings.numerics.value, self._network.compiler.hints)
        self._arguments = _lasting(path_or_bytes), options
        names = (each if isinstance(each, str) else each[0] for each in providers or ())
        if any(name != PROVIDER for name in names):
            _warn_of_providers()

    def __reduce__(self) -> tuple[Any, ...]:
        """Whoever unpickles reads the model again."""
        return type(self), self._arguments

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """The outputs that are named, or all of them. Only what those need is computed."""
        if not (type(input_feed) is dict or isinstance(input_feed, Mapping)):
            message = f"the inputs are a mapping of arrays, not a {type(input_feed).__name__}"
            raise ShapewrightError("E_ARGUMENT", message)
        if isinstance(output_names, str):
            message = "the names of the outputs are a list, not a str"
            raise ShapewrightError("E_ARGUMENT", message, fix=f"write [{output_names!r:.80}]")
        return self._network.run(output_names or self._network.outputs, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._network.interface.inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._network.interface.outputs.values())

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._network.interface.overridable.values())

    def get_modelmeta(self) -> Metadata:
        return self._network.interface.metadata

    def get_providers(self) -> list[str]:
        return get_available_providers()


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def _lasting(source: Source) -> Source:
    """The same model, whatever becomes of a buffer or of the working directory."""
    if not isinstance(source, str | os.PathLike):
        return bytes(source)
    return source if os.fspath(source).startswith("hf:") else expanded(source).absolute()


def _node_args(ports: Iterable[Port]) -> list[NodeArg]:
    return [
        NodeArg(name, f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})", list(shape or ()))
        for name, dtype, shape in ports
    ]


@functools.cache
def _warn_of_providers() -> None:
    warnings.warn(
        "Shapewright runs models on the CPU, whichever providers are asked for", stacklevel=4
    )
