"""What convolutions share, over any number of spatial axes."""

from collections.abc import Sequence
from typing import Any

from shapewright.dims import MAX_SIZE, Size, clamp
from shapewright.operators import OURS, Arg, Args, Shapes
from shapewright.operators.rules import SPATIAL_NAMES, per_axis, window
from shapewright.tensor import Conv, Tensor, pad_edges

Margins = Sequence[tuple[Size, Size]]


def convolution_args(kind: Any) -> dict[str, Arg]:
    """The arguments of a convolution whose per-axis values are an `int`, "pair" or "triple"."""
    return {
        "out_channels": Arg(int, inferable=True, min=1, help="Channels of the result."),
        "in_channels": Arg(int, inferable=True, min=1, help="Channels of the input."),
        "kernel_size": Arg(kind, min=1, help="Extent of the kernel."),
        "stride": Arg(kind, 1, min=1, help="Step between positions of the kernel."),
        "padding": Arg(
            kind,
            0,
            min=0,
            words=("same",),
            help='Cells added on each side. "same" adds as many as make the result '
            "`ceil(in / stride)` long, with the odd one at the end.",
        ),
        "dilation": Arg(kind, 1, min=1, help="Distance between the kernel's taps."),
        "groups": Arg(
            int,
            1,
            min=1,
            words=("depthwise",),
            help='Blocks of channels that are convolved apart. "depthwise" is one per channel.',
        ),
        "bias": Arg(bool, True, help="Add a learnt value to each channel."),
        "spectral_norm": Arg(bool, False, help="Divide the weight by its largest singular value."),
        "padding_mode": Arg(
            str,
            "zeros",
            choices=("zeros", "reflect", "replicate", "circular"),
            since=OURS,
            help="What the added cells hold.",
        ),
    }


def relate_channels(s: Shapes, inputs: Size, outputs: Size) -> None:
    """Link the channel counts of the two ports to the arguments, and to `groups`."""
    s.infer("in_channels", inputs)
    s.infer("out_channels", outputs)
    groups = s["groups"]
    if groups == "depthwise":
        s.equal(outputs, inputs, "the channel count of a depthwise convolution")
        s.record("groups", inputs)
    elif groups != 1:
        s.divides(groups, inputs, "the number of input channels")
        s.divides(groups, outputs, "the number of output channels")


def relate_extents(s: Shapes, inputs: Sequence[Size], outputs: Sequence[Size]) -> None:
    """The window rule on each spatial axis."""
    kernels, strides, dilations = (per_axis(s[n]) for n in ("kernel_size", "stride", "dilation"))
    is_same, mode = s["padding"] == "same", s["padding_mode"]
    for k, what in enumerate(SPATIAL_NAMES[len(inputs)]):
        size, stride = inputs[k], strides[k]
        if is_same:
            result = window(s, size, what, kernel=1, stride=stride)
        else:
            padding = per_axis(s["padding"])[k]
            result = window(
                s,
                size,
                what,
                kernel=kernels[k],
                stride=stride,
                padding=padding,
                dilation=dilations[k],
            )
        s.equal(outputs[k], result, f"the {what} of the result")
    if mode in ("reflect", "circular"):
        for size, (_, after) in zip(inputs, margins(s.args, inputs), strict=True):
            s.at_least(size, after + (mode == "reflect"), f"an axis that is padded by {mode}")


def margins(args: Args, extents: Sequence[Size]) -> Margins:
    """The cells added before and after each spatial axis."""
    if args.padding != "same":
        return [(amount, amount) for amount in per_axis(args.padding)]
    settings = zip(
        extents, *map(per_axis, (args.kernel_size, args.stride, args.dilation)), strict=True
    )
    totals = (clamp(d * (k - 1) - (n - 1) % stride, 0, MAX_SIZE) for n, k, stride, d in settings)
    return [(total // 2, total - total // 2) for total in totals]


def convolve(args: Args, x: Tensor, padding: Margins) -> Tensor:
    """Pad the spatial axes of a channels-first tensor, and convolve it."""
    if args.padding_mode != "zeros":
        amounts: Any = tuple(amount for pair in padding for amount in pair)
        x, padding = pad_edges(x, padding=amounts, mode=args.padding_mode), [(0, 0)] * len(padding)
    return Conv(
        "",
        args.in_channels,
        args.out_channels,
        per_axis(args.kernel_size),
        stride=args.stride,
        padding=padding,
        dilation=args.dilation,
        groups=args.groups,
        bias=args.bias,
        spectral_norm=args.spectral_norm,
    )(x)
