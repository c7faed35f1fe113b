"""HNDL's way to write a shape relation, on top of ours."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from types import MappingProxyType
from typing import Any, NoReturn

from shapewright.dims import Expr, Size, parse_size
from shapewright.operators.shapes import CONSTRAINT, Shapes
from shapewright.solver import BlockedError, Slot


class NodeView:
    """One node, as the `relation` of an operator class sees it.

    What is not known yet reads as None, and stating None does nothing. The relation is called
    again whenever something that it has read becomes known. `shapes` is the solver's own view.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.inputs = tuple(shapes.inputs)
        self.outputs = shapes.outputs
        self.policy = shapes.policy
        self.awaited: list[Any] = []

    @property
    def is_stale(self) -> bool:
        """Whether something that was read as None has since become known."""
        facts = (each.axes if isinstance(each, Slot) else each.value for each in self.awaited)
        return any(fact is not None for fact in facts)

    @property
    def args(self) -> Mapping[str, Any]:
        """The arguments that are known."""
        s, known = self.shapes, {}
        for name in s.call.args:
            try:
                known[name] = s.recorded[name] if name in s.recorded else s.argument(name)
            except BlockedError as blocked:
                self.awaited += blocked.args
        return MappingProxyType(known)

    def shape(self, port: str) -> tuple[Any, ...] | None:
        """The extents of a port. A batch that varies is text such as "B"; other sizes are sizes."""
        axes = self.axes(port)
        if axes is None:
            return None
        batch, *rest = map(self._known, axes)
        return (str(batch) if isinstance(batch, Expr) else batch, *rest)

    def axes(self, port: str) -> tuple[Size, ...] | None:
        """The extents of a port as the solver's sizes, known or not, once it has a rank."""
        try:
            return self.shapes.axes(port)
        except BlockedError as blocked:
            self.awaited += blocked.args
            return None

    def batch(self, port: str) -> Any:
        shape = self.shape(port)
        return shape and shape[0]

    def dtype(self, port: str) -> str:
        return self.shapes.dtypes[port]

    def rank(self, port: str, rank: int) -> tuple[Any, ...] | None:
        """A port has this rank. Returns its shape."""
        self.shapes.axes(port, rank)
        return self.shape(port)

    def axis(self, port: str, axis: int, value: Any, code: str = CONSTRAINT) -> None:
        """One extent of a port has this value."""
        if value is not None and (extent := self.extent(port, axis)) is not None:
            size = parse_size(value) if isinstance(value, str) else value
            self.shapes.equal(extent, size, f"axis {axis} of {port}", code)

    def extent(self, port: str, axis: int) -> Size | None:
        """One of `axes`."""
        axes = self.axes(port)
        if axes is not None and not -len(axes) <= axis < len(axes):
            self.shapes.refute_rank(port, ">=", max(axis + 1, -axis))
        return axes[axis] if axes else None

    def equal(self, left: str, right: str) -> None:
        """Two ports have one shape."""
        if self.axes(left) or self.axes(right):
            self.shapes.same(left, right)

    def product(self, left: str, right: str) -> None:
        """Two ports have as many elements in a sample."""
        first, second = self.axes(left), self.axes(right)
        if first and second:
            what = "the number of elements in a sample"
            self.shapes.equal(prod(first[1:]), prod(second[1:]), what, "E_RESHAPE")

    def interval(self, port: str, axis: int, lower: Size, upper: Size) -> None:
        """One extent of a port lies in an inclusive range."""
        if (extent := self.extent(port, axis)) is not None:
            self.shapes.at_least(extent, lower, f"axis {axis} of {port}")
            self.shapes.at_most(extent, upper, f"axis {axis} of {port}")

    def share_batch(self, *ports: str) -> None:
        """These ports have one batch."""
        batches = [axes[0] for axes in map(self.axes, ports) if axes]
        for batch in batches[1:]:
            self.shapes.equal(batch, batches[0], "the batch")

    def arg(self, name: str, value: Any) -> None:
        """An argument has this value."""
        s = self.shapes
        if value is None:
            return
        value = s.call.operator.args[name].accept(name, value)
        current = s.recorded.get(name, s[name])
        if current is ...:
            s.record(name, value)
            return
        olds, news = (each if type(each) is tuple else (each,) for each in (current, value))
        if len(olds) == len(news) and all(isinstance(each, int | Expr) for each in olds + news):
            for old, new in zip(olds, news, strict=True):
                s.equal(old, new, name)
        elif current != value:
            s.fail(CONSTRAINT, f"{name} must be {value!r}, not {current!r}")

    def error(self, code: str, message: str) -> NoReturn:
        self.shapes.fail(code, message)

    def _known(self, size: Size) -> Size | None:
        try:
            return self.shapes.value(size)
        except BlockedError as blocked:
            self.awaited += blocked.args
            return None
