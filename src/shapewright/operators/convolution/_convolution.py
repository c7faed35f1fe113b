"""What convolutions share, over any number of spatial axes."""

from collections.abc import Sequence
from typing import Any

from shapewright.dims import Size
from shapewright.operators import OURS, Arg, Args, Shapes
from shapewright.operators.rules import SPATIAL_NAMES, check_fits, per_axis, same_margins, window
from shapewright.tensor import Conv, Tensor, pad_edges

Margins = Sequence[tuple[Size, Size]]

SHAPE_TEXT = (
    "On each axis, `out = (in + 2*padding - dilation*(kernel_size - 1) - 1) // stride + 1`. "
    "`groups` divides both channel counts."
)
CHANNELS_LAST_HELP = "Take and give `[B, L, C]`, not `[B, C, L]`."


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


def signal_axes(s: Shapes) -> list[tuple[Size, ...]]:
    """The extents of `x` and `out` as `[B, C, L]`, wherever the node keeps its channels."""
    ports = [s.axes(port, 3) for port in ("x", "out")]
    s.equal(ports[1][0], ports[0][0], "the batch")
    return [(b, n, m) if s["channels_last"] else (b, m, n) for b, m, n in ports]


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
    keeps_size = s["padding"] == "same" or s.call.args.get("causal")
    for k, what in enumerate(SPATIAL_NAMES[len(inputs)]):
        if keeps_size:
            check_fits(s, inputs[k] + dilations[k] * (kernels[k] - 1), f"the padded {what}")
            result = window(s, inputs[k], what, kernel=1, stride=strides[k])
        else:
            result = window(
                s,
                inputs[k],
                what,
                kernel=kernels[k],
                stride=strides[k],
                padding=per_axis(s["padding"])[k],
                dilation=dilations[k],
            )
        s.equal(outputs[k], result, f"the {what} of the result")
    if s["padding_mode"] in ("reflect", "circular"):
        s.separately(_relate_copied_cells, inputs)


def _relate_copied_cells(s: Shapes, extents: Sequence[Size]) -> None:
    """An axis must have the cells that its padding copies."""
    mode = s["padding_mode"]
    pairs = margins(s.args, extents, causal=s.call.args.get("causal", False))
    for what, size, pair in zip(SPATIAL_NAMES[len(extents)], extents, pairs, strict=True):
        for amount in pair:
            s.at_least(size, amount + (mode == "reflect"), f"the {what}, for {mode} padding,")


def margins(args: Args, extents: Sequence[Size], *, causal: bool = False) -> Margins:
    """The cells added before and after each spatial axis."""
    if causal:
        return [(args.dilation * (args.kernel_size - 1), 0)]
    if args.padding != "same":
        return [(amount, amount) for amount in per_axis(args.padding)]
    settings = map(per_axis, (args.kernel_size, args.stride, args.dilation))
    return [
        same_margins(size, kernel=kernel, stride=stride, dilation=dilation)
        for size, kernel, stride, dilation in zip(extents, *settings, strict=True)
    ]


def check_causal(args: Args) -> str | None:
    if args.causal and args.padding != 0:
        return "causal=True decides the padding, so leave padding at 0"
    return None


def convolve(args: Args, x: Tensor, *, causal: bool = False) -> Tensor:
    """Pad the spatial axes of a channels-first tensor, and convolve it."""
    padding = margins(args, x.shape[2:], causal=causal)
    if args.padding_mode != "zeros":
        amounts = tuple(amount for pair in padding for amount in pair)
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
