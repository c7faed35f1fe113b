"""What maximum and average pooling share, over any number of spatial axes."""

from typing import Any

from shapewright.operators import OURS, Arg, Args, Shapes
from shapewright.operators.rules import SPATIAL_NAMES, per_axis, window


def pooling_args(kind: Any) -> dict[str, Arg]:
    """The window's arguments, of the type `int`, "pair" or "triple"."""
    return {
        "kernel_size": Arg(kind, min=1, help="Extent of the window."),
        "stride": Arg(kind, 0, min=0, help="Step between windows; 0 means `kernel_size`."),
        "padding": Arg(kind, 0, min=0, help="Cells added on each side; at most half the window."),
        "ceil_mode": Arg(bool, False, since=OURS, help="Keep a last window that overhangs."),
    }


def check_pooling(args: Args) -> str | None:
    for kernel, padding in zip(per_axis(args.kernel_size), per_axis(args.padding), strict=True):
        if padding > kernel // 2:
            return f"padding={padding} is more than half of kernel_size={kernel}"
    return None


def pooling_relation(s: Shapes) -> None:
    kernels, strides, paddings = (
        per_axis(s[name]) for name in ("kernel_size", "stride", "padding")
    )
    x, out = s.axes("x"), s.axes("out")
    for k, what in enumerate(SPATIAL_NAMES[len(kernels)]):
        kernel, padding = kernels[k], paddings[k]
        stride = kernel if strides[k] == 0 else strides[k]
        if not isinstance(kernel - 2 * padding, int):
            s.at_most(2 * padding, kernel, "twice the padding", "E_ARGUMENT")
        s.at_least(stride, 1, "the stride")
        size = window(
            s,
            x[k + 2],
            what,
            kernel=kernel,
            stride=stride,
            padding=padding,
            ceil_mode=s["ceil_mode"],
        )
        s.equal(out[k + 2], size, f"the {what} of the result")


def pooling_options(args: Args) -> dict[str, Any]:
    """The attributes of the `max_pool` and `avg_pool` composites."""
    size, strides = per_axis(args.kernel_size), per_axis(args.stride)
    return {
        "size": size,
        "stride": tuple(stride or kernel for stride, kernel in zip(strides, size, strict=True)),
        "padding": tuple(amount for amount in per_axis(args.padding) for _ in range(2)),
        "ceil_mode": args.ceil_mode,
    }
