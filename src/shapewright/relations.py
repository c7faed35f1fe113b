"""Ready-made shape relations for operator classes, with HNDL's names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.operators import NodeView, rules

__all__ = ["broadcast", "conv_axis", "conv_transpose_axis", "elementwise_join", "spatial"]

Relation = Callable[[NodeView], None]


def conv_axis(
    s: NodeView,
    axis: int,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    *,
    x: str = "x",
    out: str = "out",
) -> None:
    """On one axis, `out` has an entry for each position of a window that slides over `x`."""
    size = s.extent(x, axis)
    if size is not None:
        options = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        what = f"extent of axis {axis}"
        s.axis(out, axis, rules.window(s.shapes, size, what, ceil_mode=False, **options))


def conv_transpose_axis(
    s: NodeView,
    axis: int,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    output_padding: int = 0,
    *,
    x: str = "x",
    out: str = "out",
) -> None:
    """On one axis, `out` is as long as a transposed convolution makes `x`."""
    size = s.extent(x, axis)
    if size is not None:
        options = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        s.axis(out, axis, rules.transposed(size, output_padding=output_padding, **options))


def spatial(kind: str, x: str = "x", out: str = "out") -> Relation:
    """The relation of a `"conv2d"` or `"conv_transpose2d"` with the usual names of arguments."""
    if kind not in ("conv2d", "conv_transpose2d"):
        message = f'the kind must be "conv2d" or "conv_transpose2d", not {kind!r:.60}'
        raise ShapewrightError("E_REGISTRY", message)
    return partial(_spatial, kind == "conv_transpose2d", x, out)


def broadcast(s: NodeView, operation: str = "") -> None:
    """The ports `a` and `b` stretch extents of 1 to give `out`. Messages name the operator."""
    if s.axes("a") or s.axes("b") or s.axes("out"):
        rules.broadcast(s.shapes)


def elementwise_join(*ports: str, out: str = "out") -> Relation:
    """The relation in which these inputs and the output have one shape."""
    return partial(_join, ports, out)


def _join(ports: tuple[str, ...], out: str, s: NodeView) -> None:
    for port in ports:
        s.equal(port, out)


def _spatial(is_transposed: bool, x: str, out: str, s: NodeView) -> None:
    args, shapes = s.args, s.shapes
    for port, name in (x, "in_channels"), (out, "out_channels"):
        channels = shapes.axes(port, 4)[1]
        if name in shapes.call.args:
            shapes.infer(name, channels)
        if isinstance(groups := args.get("groups"), int):
            shapes.divides(groups, channels, name)
    defaults = {"kernel_size": None, "stride": 1, "padding": 0, "dilation": 1}
    defaults |= {"output_padding": 0} if is_transposed else {}
    values: list[Any] = [
        shapes[name] if name in shapes.call.args else d for name, d in defaults.items()
    ]
    if None in values:
        shapes.fail("E_REGISTRY", "an operator with a spatial relation needs a kernel_size")
    for k in range(2):
        settings: Any = (each[k] if isinstance(each, tuple) else each for each in values)
        (conv_transpose_axis if is_transposed else conv_axis)(s, k + 2, *settings, x=x, out=out)


def __dir__() -> list[str]:
    return __all__
