"""What the pooling operators share, over any number of spatial axes."""

from typing import Any

from shapewright.operators import OURS, Arg, Args, Shapes
from shapewright.operators.rules import SPATIAL_NAMES, per_axis, same_margins, window
from shapewright.tensor import Tensor, avg_pool, max_pool

SHAPE_TEXT = (
    "On each axis, `out = (in + 2*padding - kernel_size) // stride + 1`. With `ceil_mode` the "
    "division rounds up, unless the last window would then lie wholly in padding."
)


def pooling_args(kind: Any, **others: Arg) -> dict[str, Arg]:
    """The window's arguments, of the type `int`, "pair" or "triple"."""
    return {
        "kernel_size": Arg(kind, min=1, help="Extent of the window."),
        "stride": Arg(kind, 0, min=0, help="Step between windows; 0 means `kernel_size`."),
        "padding": Arg(
            kind,
            0,
            min=0,
            words=("same",),
            help='Cells added on each side; at most half the window. "same" is as for `conv`.',
        ),
        **others,
        "ceil_mode": Arg(bool, False, since=OURS, help="Keep a last window that overhangs."),
    }


def averaging_args(kind: Any) -> dict[str, Arg]:
    counted = Arg(bool, True, help="Count cells of padding in the divisor.")
    return pooling_args(kind, count_include_pad=counted)


def check_pooling(args: Args) -> str | None:
    if args.padding == "same":
        return (
            'padding="same" already rounds up, so leave ceil_mode out' if args.ceil_mode else None
        )
    for kernel, padding in zip(per_axis(args.kernel_size), per_axis(args.padding), strict=True):
        if padding > kernel // 2:
            return f"padding={padding} is more than half of kernel_size={kernel}"
    return None


def pooling_relation(s: Shapes) -> None:
    kernels, strides = per_axis(s["kernel_size"]), per_axis(s["stride"])
    x, out = s.axes("x"), s.axes("out")
    for k, what in enumerate(SPATIAL_NAMES[len(kernels)]):
        stride = kernels[k] if strides[k] == 0 else strides[k]
        kernel, padding = (
            (1, 0) if s["padding"] == "same" else (kernels[k], per_axis(s["padding"])[k])
        )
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


def window_maxima(args: Args, x: Tensor) -> Tensor:
    return max_pool(x, **_window_options(args, x))


def window_means(args: Args, x: Tensor) -> Tensor:
    return avg_pool(x, **_window_options(args, x), count_include_pad=args.count_include_pad)


def _window_options(args: Args, x: Tensor) -> dict[str, Any]:
    kernels = per_axis(args.kernel_size)
    strides = [step or kernel for step, kernel in zip(per_axis(args.stride), kernels, strict=True)]
    if args.padding == "same":
        settings = zip(x.shape[2:], kernels, strides, strict=True)
        pairs = [same_margins(size, kernel=kernel, stride=step) for size, kernel, step in settings]
    else:
        pairs = [(amount, amount) for amount in per_axis(args.padding)]
    padding = [amount for pair in pairs for amount in pair]
    return {"size": kernels, "stride": strides, "padding": padding, "ceil_mode": args.ceil_mode}


def adaptive_args(kind: Any) -> dict[str, Arg]:
    return {"output_size": Arg(kind, inferable=True, min=1, help="Extent of the result.")}


def adaptive_relation(s: Shapes) -> None:
    wanted, out = per_axis(s["output_size"]), s.axes("out")
    for what, size, extent in zip(SPATIAL_NAMES[len(wanted)], wanted, out[2:], strict=True):
        s.equal(extent, size, f"the {what} of the result")
