"""What transposed convolutions share, over any number of spatial axes."""

from collections.abc import Sequence
from typing import Any

from shapewright.dims import Size
from shapewright.operators import Arg, Args, Policy, Shapes
from shapewright.operators.convolution._convolution import convolution_args, relate_channels
from shapewright.operators.rules import SPATIAL_NAMES, per_axis, transposed
from shapewright.tensor import ConvTranspose, Tensor

SHAPE_TEXT = (
    "On each axis, `out = (in - 1)*stride - 2*padding + dilation*(kernel_size - 1) + "
    "output_padding + 1`. `groups` divides both channel counts."
)


def transposed_args(kind: Any) -> dict[str, Arg]:
    """The arguments, with per-axis values of the type `int`, "pair" or "triple"."""
    shared = convolution_args(kind)
    return {
        **{name: shared[name] for name in ("out_channels", "in_channels", "kernel_size")},
        "stride": Arg(kind, 1, min=1, help="Distance in the result between neighbouring inputs."),
        "padding": Arg(
            kind,
            0,
            min=0,
            words=("same",),
            help='Cells cut from each side of the result. "same" leaves `in * stride`.',
        ),
        "dilation": shared["dilation"],
        "output_padding": Arg(
            kind, 0, min=0, help="Cells added at the end; less than `stride` or `dilation`."
        ),
        **{name: shared[name] for name in ("groups", "bias", "spectral_norm")},
    }


def doubling_policy(identity: str) -> dict[str, Policy]:
    values = {"kernel_size": 4, "stride": 2, "padding": 1, "dilation": 1, "output_padding": 0}
    return {"up2": Policy(identity, {**values, "groups": 1})}


def check_transposed(args: Args) -> str | None:
    extras = per_axis(args.output_padding)
    if args.padding == "same" and any(extras):
        return 'padding="same" decides the size, so leave output_padding at 0'
    for extra, stride, dilation in zip(
        extras, *map(per_axis, (args.stride, args.dilation)), strict=True
    ):
        if extra >= max(stride, dilation):
            return (
                f"output_padding={extra} must be less than stride={stride} or dilation={dilation}"
            )
    return None


def transposed_relation(s: Shapes) -> None:
    relate_transposed(s, s.axes("x"), s.axes("out"))


def relate_transposed(s: Shapes, x: Sequence[Size], out: Sequence[Size]) -> None:
    """Relate the extents of two channels-first ports."""
    relate_channels(s, x[1], out[1])
    kernels, strides, dilations, extras = (
        per_axis(s[name]) for name in ("kernel_size", "stride", "dilation", "output_padding")
    )
    multiplies = s["padding"] == "same" or s.call.args.get("causal")
    for k, what in enumerate(SPATIAL_NAMES[len(kernels)]):
        if multiplies:
            size = x[k + 2] * strides[k]
        else:
            size = transposed(
                x[k + 2],
                kernel=kernels[k],
                stride=strides[k],
                padding=per_axis(s["padding"])[k],
                dilation=dilations[k],
                output_padding=extras[k],
            )
        s.equal(out[k + 2], size, f"the {what} of the result")
        if not {"output_padding", "stride", "dilation"}.isdisjoint(s.call.open):
            s.separately(_bound_output_padding, extras[k], strides[k], dilations[k])


def _bound_output_padding(s: Shapes, extra: Size, stride: Size, dilation: Size) -> None:
    """It is less than the stride or the dilation: so less than one, unless less than the other."""
    known = s.value(dilation, stride)
    other = stride if s.peek(dilation) is not None else dilation
    if isinstance(known, int) and known > 1:
        s.value(other, extra)
        if isinstance(limit := s.peek(other), int):
            other = max(known, limit)
        elif isinstance(amount := s.peek(extra), int) and amount < known:
            return
    s.at_most(extra, other - 1, "output_padding")


def deconvolve(args: Args, x: Tensor, *, causal: bool = False) -> Tensor:
    """Apply a transposed convolution to a channels-first tensor."""
    kernels = per_axis(args.kernel_size)
    padding, extras = per_axis(args.padding), per_axis(args.output_padding)
    if causal or args.padding == "same":
        # What the whole result has beyond `in * stride` cells. A short kernel leaves it lacking.
        settings = zip(kernels, per_axis(args.stride), per_axis(args.dilation), strict=True)
        surplus = [dilation * (kernel - 1) + 1 - stride for kernel, stride, dilation in settings]
        cuts = [max(cells, 0) for cells in surplus]
        padding = tuple((0, cut) if causal else (cut // 2, cut - cut // 2) for cut in cuts)
        extras = tuple(max(-cells, 0) for cells in surplus)
    return ConvTranspose(
        "",
        args.in_channels,
        args.out_channels,
        kernels,
        stride=args.stride,
        padding=padding,
        output_padding=extras,
        dilation=args.dilation,
        groups=args.groups,
        bias=args.bias,
        spectral_norm=args.spectral_norm,
    )(x)
