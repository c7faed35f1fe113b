"""Tells a config the sizes that its earlier lines have fixed."""

from __future__ import annotations

from collections.abc import Iterator, Reversible
from itertools import islice
from typing import TypeVar

from shapewright.diagnostics import ShapewrightError, Span
from shapewright.dims import Expr, Size, Symbol, substitute, symbols_of
from shapewright.language.building.builder import GraphBuilder
from shapewright.operators import Registry
from shapewright.plan import Annotation, Forecast, Measure, Ref, Stated

Item = TypeVar("Item")


class SizesSoFar:
    """Solves the unfinished graph, but only once a config asks about a size."""

    def __init__(self, builder: GraphBuilder, registry: Registry) -> None:
        self._builder = builder
        self._registry = registry
        self._forecast: Forecast | None = None
        self._told = (0, 0, 0)
        self._symbols: dict[tuple[Ref, int], Symbol] = {}

    def size(self, ref: Ref, axis: int, label: str, span: Span) -> Size:
        """The size of an axis or, until that is known, a symbol that messages call `label`."""
        if (known := self._extent(ref, axis)) is not None:
            return known
        if (ref, axis) not in self._symbols:
            symbol = self._symbols[ref, axis] = Symbol(f"{label}#{len(self._symbols)}")
            self._builder.measures[symbol] = Measure(ref, axis, span)
        return self._symbols[ref, axis].expr

    def settle(self, size: Expr) -> Size:
        """`size`, without those of its symbols that have become known since they were made."""
        values: dict[Symbol, Size] = {}
        for symbol in symbols_of(size) & self._builder.measures.keys():
            ref, axis, span = self._builder.measures[symbol]
            if self._extent(ref, axis) is None:
                self._stretch_no_further(span)
            if (known := self._extent(ref, axis)) is not None:
                values[symbol] = known
        return substitute(size, values)

    def rank(self, ref: Ref) -> int:
        """The number of axes of a tensor."""
        if (shape := self._shape(ref)) is None:
            raise ShapewrightError(
                "E_AMBIGUOUS",
                "the lines before this do not fix the tensor's rank",
                fix="ask for one size, as in h.shape[-1], or state the shape, as in h: [B, T, ...]",
            )
        return len(shape)

    def known_rank(self, ref: Ref) -> int | None:
        """The number of axes of a tensor, if the lines so far fix it."""
        return len(self._shape(ref) or ()) or None

    def likely_rank(self, ref: Ref) -> int | None:
        """The rank of a tensor, or of the nearest one before it that has a known rank."""
        nodes = self._builder.nodes
        while self._builder.inputs:  # Nothing can be solved before they are declared.
            if shape := self._shape(ref):
                return len(shape)
            if ref.node is None or not nodes[ref.node].inputs:
                break
            ref = next(iter(nodes[ref.node].inputs.values()))
        return None

    def check_indices(self, ref: Ref, count: int) -> None:
        """Refuse more indices than a tensor has axes, if its rank is known."""
        if (shape := self._shape(ref)) is not None and count > len(shape):
            message = f"a tensor of rank {len(shape)} cannot take {count} indices"
            raise ShapewrightError("E_CONSTRAINT", message)

    def _stretch_no_further(self, span: Span | None) -> None:
        """A size is needed now, so later lines may not widen what has only met a 1."""
        for ref in self._forecast.stretch_no_further() if self._forecast else ():
            if shape := self._shape(ref):
                self._builder.annotations.append(Annotation(ref, shape, None, span))

    def _extent(self, ref: Ref, axis: int) -> Size | None:
        if (shape := self._shape(ref)) is None:
            return None
        if not -len(shape) <= axis < len(shape):
            message = f"a tensor of rank {len(shape)} has no axis {axis}"
            raise ShapewrightError("E_CONSTRAINT", message)
        return shape[axis]

    def _shape(self, ref: Ref) -> Stated | None:
        builder = self._builder
        if self._forecast is None:
            self._forecast = Forecast(builder.inputs, self._registry)
        counts = len(builder.measures), len(builder.nodes), len(builder.annotations)
        measures, nodes, annotations = (
            now - told for now, told in zip(counts, self._told, strict=True)
        )
        self._told = counts
        for symbol, measure in _last(builder.measures.items(), measures):
            self._forecast.measure(symbol, measure)
        for node in _last(builder.nodes.values(), nodes):
            self._forecast.add(node)
        for annotation in _last(builder.annotations, annotations):
            self._forecast.annotate(annotation)
        return self._forecast.shape(ref)


def _last(items: Reversible[Item], count: int) -> Iterator[Item]:
    return reversed(list(islice(reversed(items), count)))
