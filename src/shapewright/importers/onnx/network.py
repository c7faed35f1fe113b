"""An ONNX model that can be called. Once its traces are cached, it is not even parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.extras import import_extra
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import ran_out_of_memory
from shapewright.importers.code import Compiler
from shapewright.importers.dtypes import Dtype, port_dtype
from shapewright.importers.onnx.files import Files, Source
from shapewright.importers.onnx.interface import Interface, Port
from shapewright.importers.runner import Runner, Trace
from shapewright.importers.storing import dump_traces, load_traces
from shapewright.ir.arrays import NUMPY_DTYPES, Array
from shapewright.module import Module
from shapewright.native.arrays import as_input, from_dlpack
from shapewright.native.profiling import KernelTiming
from shapewright.native.settings import Settings
from shapewright.native.varying import typical_length
from shapewright.runtime.cache import cached_image, read_entry, write_entry

if TYPE_CHECKING:
    from shapewright.importers.onnx.reading import Parsed
    from shapewright.importers.values import Value

Names = tuple[str, ...]


class Network:
    def __init__(
        self, source: Source, settings: Settings, hints: Mapping[str, int] | None = None
    ) -> None:
        self._files = Files(source)
        self._parsed: Parsed | None = None
        self.interface: Interface = cached_image(
            f"onnx {self._files.digest}", lambda: self.parsed().interface
        )
        self.inputs: Sequence[str] = tuple(self.interface.inputs)
        self.outputs: Sequence[str] = tuple(self.interface.outputs)
        self.metadata: Mapping[str, str] = self.interface.metadata.custom_metadata_map
        self.compiler = Compiler(settings, _checked_hints(hints or {}, self.interface))
        self.latest: Runner | None = None
        """The one that was called last."""
        self._ports = self.interface.inputs | self.interface.overridable
        # Arrays of these dtypes need no converting. Calls use `is`, which an unpickled one fails.
        self._plain = {
            name: dtype
            for name, port in self._ports.items()
            if port.dtype == (dtype := NUMPY_DTYPES[port_dtype(port.dtype)])
        }
        self._runners: dict[tuple[Names, Names], Runner] = {}

    @property
    def lone_dtype(self) -> Dtype | None:
        """That of the input, if the model has only one, and only one output."""
        is_lone = len(self.inputs) == len(self.outputs) == 1
        return self._plain.get(self.inputs[0]) if is_lone else None

    def parsed(self) -> Parsed:
        if (parsed := self._parsed) is None:
            import_extra("onnx", "onnx", "reading ONNX")
            from shapewright.importers.onnx.reading import Parsed

            parsed = self._parsed = Parsed(self._files)
        return parsed

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Any]) -> list[Array]:
        try:
            runner = self._runners.get((tuple(feeds), tuple(outputs)))
            runner = runner or self._runner(feeds, outputs)
            results = runner(self._arrays(feeds))
            self.latest = runner
            return results
        except MemoryError as error:
            raise ran_out_of_memory("this call", error) from None

    def profile(self, feeds: Mapping[str, Any], repeats: int) -> list[KernelTiming]:
        return self._runner(feeds, self.outputs).profile(self._arrays(feeds), repeats)

    def typical_shapes(self, batch: int = 1) -> dict[str, tuple[int, ...]]:
        """By the hints, or else by the last call, or else by a guess."""

        def shape_of(port: Port) -> tuple[int, ...]:
            latest, declared = latest_shapes.get(port.name), port.shape
            if declared is None:
                if latest is None:
                    message = f"the model does not state the rank of its input {port.name}"
                    raise ShapewrightError("E_UNSUPPORTED", message, fix="call it once first")
                return latest
            guess = latest or (batch, *[typical_length(len(declared))] * len(declared))
            return tuple(
                size if isinstance(size, int) else hints.get(port.symbol(axis), guess[axis])
                for axis, size in enumerate(declared)
            )

        hints = self.compiler.hints
        latest_shapes = self.latest.latest_shapes() if self.latest else {}
        return {name: shape_of(port) for name, port in self.interface.inputs.items()}

    def whole(self) -> tuple[Module, Mapping[str, Array]]:
        from shapewright.importers.onnx.whole import as_module

        return as_module(self)

    def describe(self) -> str:
        from shapewright.importers.onnx.whole import describe

        return describe(self)

    def _arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        plain, arrays = self._plain, {}
        for name, given in feeds.items():
            is_plain = type(given) is np.ndarray and given.dtype is plain.get(name)
            is_ready = is_plain and given.flags.c_contiguous
            arrays[name] = given if is_ready else _converted(given, self._ports[name])
        return arrays

    def _runner(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Runner:
        key = tuple(feeds), tuple(outputs)
        if (runner := self._runners.get(key)) is not None:
            return runner
        if not self.interface.inputs.keys() <= feeds.keys() <= self._ports.keys():
            message = f"this model takes {listed(self.inputs)}, not {listed(feeds) or 'nothing'}"
            raise ShapewrightError("E_BINDING", message)
        if unknown := [name for name in outputs if name not in self.outputs]:
            message = f"this model gives {listed(self.outputs)}, not {listed(unknown)}"
            raise ShapewrightError("E_BINDING", message)
        ordered = tuple(name for name in self._ports if name in feeds), key[1]
        runner = self._runners.get(ordered) or self._new_runner(*ordered)
        self._runners[key] = self._runners.setdefault(ordered, runner)
        return self._runners[key]

    def _new_runner(self, inputs: Names, outputs: Names) -> Runner:
        files, compiler = self._files, self.compiler
        key = f"onnx {files.digest} {inputs} {outputs} {compiler.settings} {compiler.hints}"

        def store(traces: Sequence[Trace]) -> None:
            self._parsed = None  # It holds a second copy of the weights that are attributes.
            if data := dump_traces(traces, files):
                write_entry(key, (dict(files.stamps), data))

        runner = Runner(inputs, partial(self._translate, inputs, outputs), compiler, store)
        if entry := read_entry(key):
            stamps, data = entry
            for location in stamps:
                files.mapped(location)
            if stamps.items() <= files.stamps.items():
                runner.adopt(load_traces(data, files, compiler))
        return runner

    def _translate(self, inputs: Names, outputs: Names) -> list[Value]:
        return self.parsed().translate(inputs, outputs)


def _converted(given: Any, port: Port) -> Array:
    dtype, given = port_dtype(port.dtype), from_dlpack(given, port.name)
    if port.dtype == NUMPY_DTYPES[dtype]:
        return as_input(given, dtype, port.name)
    if getattr(given, "dtype", None) != port.dtype:
        found = getattr(given, "dtype", f"a {type(given).__name__}")
        message = f"input {port.name} must be an array of {port.dtype.name}, not {found}"
        raise ShapewrightError("E_RUNTIME", message)
    return np.asarray(given).astype(NUMPY_DTYPES[dtype], order="C")


def _checked_hints(hints: Mapping[str, int], interface: Interface) -> dict[str, int]:
    if not isinstance(hints, Mapping):
        message = f"hints must map symbols to sizes, not be a {type(hints).__name__}"
        raise ShapewrightError("E_ARGUMENT", message)
    symbols = {name: None for port in interface.inputs.values() for name in port.symbols}
    for name in hints.keys() - symbols.keys():
        known = f"it has {listed(symbols) or 'none'}"
        raise ShapewrightError("E_ARGUMENT", f"the network has no symbol {name}", fix=known)
    return {n: checked_number(f"the hint for {n}", x, int, least=1) for n, x in hints.items()}
