"""An imported graph as the one `Model`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.importers.code import Compiler
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.arrays import check_output, in_order, unpacked
from shapewright.native.model import Model
from shapewright.native.profiling import KernelTiming
from shapewright.native.varying import Varying
from shapewright.runtime.locks import new_lock


class Graph(Protocol):
    """What an importer makes of a file."""

    compiler: Compiler
    inputs: Sequence[str]
    outputs: Sequence[str]
    metadata: Mapping[str, str]

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Any]) -> list[Array]: ...

    def profile(self, feeds: Mapping[str, Any], repeats: int) -> list[KernelTiming]: ...

    def whole(self) -> tuple[Module, Mapping[str, Array]]:
        """The graph as one module with its weights, or an error that says why it is none."""

    def describe(self) -> str: ...


class ImportedModel(Model):
    """Calls go through the graph's traces. All else takes the graph as one module, if it is one."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.metadata = graph, dict(graph.metadata)
        self._settings = graph.compiler.settings
        self._made_decoder, self._making_decoder = None, new_lock()

    @cached_property
    def _whole(self) -> tuple[Module, Mapping[str, Array]]:
        return self.graph.whole()

    if not TYPE_CHECKING:  # A `Model` has these as plain attributes.

        @property
        def module(self) -> Module:
            return self._whole[0]

        @property
        def _state(self) -> Mapping[str, Array]:
            return self._whole[1]

        @property
        def _varying(self) -> Varying:
            symbols, hints = self.module.signature.symbols, self.graph.compiler.hints
            return Varying.of(self.module, {name: hints[name] for name in symbols if name in hints})

    @property
    def compilations(self) -> int:
        return self.graph.compiler.compilations

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        names = self.graph.outputs
        results = self.graph.run(names, self._feeds(inputs, named))
        if out is None:
            return results[0] if len(names) == 1 else dict(zip(names, results, strict=True))
        targets = {names[0]: out} if isinstance(out, np.ndarray) else out
        if not (isinstance(targets, Mapping) and targets.keys() == set(names)):
            wanted = "an array" if len(names) == 1 else f"a dict of {listed(names)}"
            raise ShapewrightError("E_RUNTIME", f"out must be {wanted}")
        for name, result in zip(names, results, strict=True):
            check_output(targets[name], name, result.shape, result.dtype)[...] = result
        return out

    @coding_memory_errors("profiling")
    def profile(self, *inputs: Any, repeats: int = 20, **named: Any) -> list[KernelTiming]:
        return self.graph.profile(self._feeds(inputs, named), repeats)

    def __str__(self) -> str:
        return self.graph.describe()

    def _repr_html_(self) -> str:
        from shapewright.native import display

        facts = {"Inputs": ", ".join(self.graph.inputs), "Outputs": ", ".join(self.graph.outputs)}
        facts |= display.facts_of_settings(self._settings)
        return display.card("Model", facts, display.preformatted(str(self)))

    def _feeds(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Mapping[str, Any]:
        inputs, named = unpacked(inputs, named)
        if not inputs:
            return named
        names = self.graph.inputs
        return dict(zip(names, in_order(names, inputs, named), strict=True))
