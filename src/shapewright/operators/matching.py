"""States the facts that an operator's shape pattern implies."""

from __future__ import annotations

from functools import partial

from shapewright.dims import Size
from shapewright.operators.ports import Axis, Pattern
from shapewright.operators.shapes import Shapes
from shapewright.solver import traceable


def constrain(s: Shapes) -> None:
    """State everything that a node's operator declares about shapes."""
    operator = s.call.operator
    for name, dim in operator.dims:
        if s.call.args[name] is not ...:
            s.separately(_link, name, dim)
    s.separately(_match_broadcasting if operator.broadcasts else _match_patterns)
    if operator.relation is not None:
        s.separately(operator.relation)
    for name in s.call.open:
        if name in s.call.given:
            s.separately(Shapes.__getitem__, name)


def _link(s: Shapes, name: str, dim: str) -> None:
    value = s[name]
    if isinstance(value, str):
        return
    value = traceable(s.system, value, s, name)
    s.equal(s.sizes.setdefault(dim, value), value, name)


def _match_patterns(s: Shapes) -> None:
    operator = s.call.operator
    middle: tuple[Size, ...] | None = None
    elastic = []
    for port, slot in s.slots.items():
        pattern = operator.port(port).pattern
        if pattern is None:
            continue
        if pattern.tail is None:
            _match(s, port, pattern, ())
        elif slot.axes is None and middle is None:
            elastic.append((port, pattern))
        else:
            middle = _middle(s, port, pattern) if middle is None else middle
            _match(s, port, pattern, middle)
    if elastic and middle is None:
        # A port of fixed rank has no say in it, so one of the others must come to have a rank.
        s.rank(*(port for port, _ in elastic))
    for port, pattern in elastic:
        _match(s, port, pattern, middle or ())


def _match_broadcasting(s: Shapes) -> None:
    """As `_match_patterns`, but an input's axis up to the end of `...` stretches if it is 1."""
    rank = s.rank(*s.slots)
    patterns = {port: s.call.operator.port(port).pattern for port in s.slots}
    tails = {port: (pattern and pattern.tail) or () for port, pattern in patterns.items()}
    leading = max(rank - len(tails[s.outputs[0]]), 0)
    known = [s.slots[port].axes or () for port in s.inputs if s.has_rank(port)]
    has_one = any(s.peek(size) == 1 for axes in known for size in axes[:leading])
    if not has_one or any(len(slot.axes) != rank for slot in s.slots.values() if slot.axes):
        _match_patterns(s)
        return
    shapes = {port: s.axes(port, rank) for port in s.inputs}
    result = []
    for k in range(leading):
        sizes = {port: axes[k] for port, axes in shapes.items()}
        whole = {port: size for port, size in sizes.items() if s.peek(size) != 1}
        result.append(next(iter((whole or sizes).values())))
        for port, size in whole.items():
            s.equal(size, result[k], f"axis {k} of {port}")
        if len(whole) < len(sizes) and s.peek(result[k]) is None:
            s.problem.stretches.append((s, partial(_one_unless_known, size=result[k], axis=k)))
    for port, axes in shapes.items():
        _match(s, port, Pattern((), tails[port]), axes[:leading])
    _match(s, s.outputs[0], Pattern((), tails[s.outputs[0]]), tuple(result))


def _one_unless_known(s: Shapes, size: Size, axis: int) -> None:
    if s.peek(size) is None:
        s.equal(size, 1, f"axis {axis} of {s.outputs[0]}")


def _middle(s: Shapes, port: str, pattern: Pattern) -> tuple[Size, ...]:
    """The axes of a port that `...` stands for."""
    axes = s.axes(port)
    before, after = len(pattern.head), len(pattern.tail or ())
    if len(axes) < before + after:
        s.refute_rank(port, ">=", before + after)
    return axes[before : len(axes) - after]


def _match(s: Shapes, port: str, pattern: Pattern, middle: tuple[Size, ...]) -> None:
    entries = (*pattern.head, *middle, *(pattern.tail or ()))
    sizes = s.sizes
    if s.slots[port].axes is None:
        s.set(port, [_extent(s, each) if isinstance(each, Axis) else each for each in entries])
        return
    for k, (axis, entry) in enumerate(zip(s.axes(port, len(entries)), entries, strict=True)):
        if not isinstance(entry, Axis):
            expected = entry
        elif entry.name is not None and entry.factor == 1:
            expected = sizes.setdefault(entry.name, axis)
        else:
            expected = _extent(s, entry)
        if axis is not expected:
            s.equal(axis, expected, f"axis {k} of {port}")


def _extent(s: Shapes, axis: Axis) -> Size:
    if axis.name is None:
        return axis.factor
    size: Size | None = s.sizes.get(axis.name)
    if size is None:
        size = s.sizes[axis.name] = s.unknown(axis.name)
    return size if axis.factor == 1 else size * axis.factor
