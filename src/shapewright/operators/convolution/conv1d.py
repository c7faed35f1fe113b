"""The `conv1d` operator."""

from shapewright.operators import Arg, Args, Example, Policy, Shapes, declare
from shapewright.operators.convolution._convolution import (
    CHANNELS_LAST_HELP,
    SHAPE_TEXT,
    check_causal,
    convolution_args,
    convolve,
    relate_channels,
    relate_extents,
    signal_axes,
)
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    x, out = signal_axes(s)
    relate_channels(s, x[1], out[1])
    relate_extents(s, x[2:], out[2:])


@declare(
    "conv1d",
    category="convolution",
    shape="x -> out",
    shape_text="Both ports are `[B, C, L]`, or `[B, L, C]` with `channels_last`. "
    f"{SHAPE_TEXT} With `causal`, `out = ceil(in / stride)`.",
    args={
        **convolution_args(int),
        "causal": Arg(bool, False, since="0.9.0", help="Pad only the start: no step sees ahead."),
        "channels_last": Arg(bool, False, since="0.9.0", help=CHANNELS_LAST_HELP),
    },
    positional=("out_channels", "kernel_size"),
    policies={
        "same3": Policy(
            "spatial1d.same3@1", {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 1}
        )
    },
    check=check_causal,
    relation=_relation,
    examples=[
        Example("conv1d(8, 5, stride=2, padding=2)", ("B", 2, 16), note="Halves a signal."),
        Example(
            'conv1d(kernel_size=3, groups="depthwise", causal=True, channels_last=True)',
            ("B", "T", 4),
            note="Mixes each token with the two before it.",
        ),
        Example('conv1d(4, 4, stride=3, padding="same")', ("B", 1, "T"), note="Any length fits."),
    ],
)
def conv1d(args: Args, x: Tensor) -> Tensor:
    """Convolves a signal with learnt kernels.

    The state is `weight [out_channels, in_channels / groups, kernel_size]` and
    `bias [out_channels]`. `causal` puts `dilation * (kernel_size - 1)` cells before the signal and
    none after it, and needs `padding=0`.

    Initial values, gradients and the two modes are as for `conv`.
    """
    if args.channels_last:
        return convolve(args, x.transpose(1, 2), causal=args.causal).transpose(1, 2)
    return convolve(args, x, causal=args.causal)
