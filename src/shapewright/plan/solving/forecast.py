"""What the start of a graph says about its shapes, before the rest is known."""

from __future__ import annotations

from collections.abc import Mapping

from shapewright.operators import Registry
from shapewright.plan.graph import Annotation, Graph, Input, Ref, Stated
from shapewright.plan.solving.network import Network, Statement
from shapewright.solver import deduce


class Forecast(Network):
    """A network that grows. It passes over faults, and applies no default that could be undone."""

    def __init__(self, inputs: Mapping[str, Input], registry: Registry | None = None) -> None:
        super().__init__(Graph((), inputs, {}), {}, Registry.of(registry), explain=True)

    def annotate(self, annotation: Annotation) -> None:
        ref, shape, _, span = annotation
        self.state(Statement("annotation", str(ref), ref, shape, span))

    def stretch_no_further(self) -> list[Ref]:
        """Make each open size that met a 1 equal it. Returns the results that this may decide."""
        results = []
        while self.problem.stretches:
            view, rule = self.problem.stretches.popleft()
            view.separately(rule)
            results.append(Ref(view.node.id, view.outputs[0]))
        return results

    def shape(self, ref: Ref) -> Stated | None:
        """The extents known so far; None if not even the rank is."""
        deduce(self.system)
        return self.stated(ref)
