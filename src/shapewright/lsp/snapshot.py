"""Everything that is known about one version of an open file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shapewright.diagnostics import ShapewrightError, Source, Span
from shapewright.language.building.contract import Contract
from shapewright.language.building.placeholders import is_placeholder
from shapewright.language.evaluation.analysis import Analysis, analyse
from shapewright.language.resolving import analyse_file
from shapewright.lsp.definitions import Definition, definitions
from shapewright.operators import Registry
from shapewright.plan import Forecast, Limits, Node, Ref, Stated
from shapewright.solver import BlockedError, deduce


@dataclass(frozen=True)
class Snapshot:
    """The text in an editor's buffer. `path` is None until the buffer has been saved."""

    source: Source
    path: Path | None
    registry: Registry

    @cached_property
    def analysis(self) -> Analysis:
        """The plan or the faults."""
        if self.path is None:
            empty = Contract()
            return analyse(self.source, empty, empty, self.registry, Limits(), may_be_library=True)
        try:
            return analyse_file(
                self.path,
                Contract(),
                registry=self.registry,
                unsaved=self.source,
                may_be_library=True,
            )
        except ShapewrightError as fault:  # In the sidecar.
            return Analysis(None, fault)

    @cached_property
    def shapes(self) -> dict[Ref, Stated]:
        """The shape of each tensor, as far as any faults leave it known."""
        plan, graph = self.analysis.plan, self.analysis.graph
        if graph is None:
            return {}
        if plan is not None:
            return {Ref(None, name): port.sizes for name, port in plan.inputs.items()} | {
                Ref(node.id, port): sizes
                for node in plan.nodes
                for port, sizes in node.output_sizes.items()
            }
        refs = [Ref(None, name) for name in graph.inputs]
        for node in graph.nodes:
            if not is_placeholder(node):
                refs += [Ref(node.id, port) for port in node.call.outputs]
        return {ref: shape for ref in refs if (shape := self._forecast.shape(ref)) is not None}

    def solved(self, node: Node, name: str) -> object:
        """The value that was found for an argument; None if a fault leaves it unknown."""
        if self.analysis.plan is not None:
            return self.analysis.plan[node.id].args[name]
        try:
            return self._forecast.views[node.id].argument(name)
        except (BlockedError, ShapewrightError):
            return None

    @cached_property
    def _forecast(self) -> Forecast:
        graph = self.analysis.graph
        assert graph is not None
        forecast = Forecast(graph.inputs, self.registry)
        for symbol, measure in graph.measures.items():
            forecast.measure(symbol, measure)
        for node in graph.nodes:
            forecast.add(node)
        deduce(forecast.system)
        return forecast

    @cached_property
    def definitions(self) -> list[Definition]:
        """Every name that the file binds or imports."""
        return definitions(self.source, self.path)

    def places(self, span: Span | None) -> Iterator[Span]:
        """Those of `span` and of the macro calls that led to it which lie in this file."""
        while span is not None:
            if span.source == self.source:
                yield span
            span = span.expansion.call if span.expansion else None
