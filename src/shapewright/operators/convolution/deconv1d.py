"""The `deconv1d` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.convolution._convolution import (
    CHANNELS_LAST_HELP,
    check_causal,
    signal_axes,
)
from shapewright.operators.convolution._transposed import (
    SHAPE_TEXT,
    check_transposed,
    deconvolve,
    doubling_policy,
    relate_transposed,
    transposed_args,
)
from shapewright.tensor import Tensor


@declare(
    "deconv1d",
    identity="conv_transpose1d",
    category="convolution",
    shape="x -> out",
    shape_text="Both ports are `[B, C, L]`, or `[B, L, C]` with `channels_last`. "
    f"{SHAPE_TEXT} With `causal`, `out = in * stride`.",
    args={
        **transposed_args(int),
        "causal": Arg(bool, False, since="0.10.0", help="Keep the first `in * stride` outputs."),
        "channels_last": Arg(bool, False, since="0.10.0", help=CHANNELS_LAST_HELP),
    },
    positional=("out_channels", "kernel_size"),
    policies=doubling_policy("spatial1d.up2_transpose@1"),
    check=lambda args: check_causal(args) or check_transposed(args),
    relation=lambda s: relate_transposed(s, *signal_axes(s)),
    examples=[
        Example('deconv1d(2, policy="up2")', ("B", 4, 5), note="Doubles the length."),
        Example(
            "deconv1d(2, 6, stride=3, causal=True, channels_last=True)",
            ("B", "T", 4),
            note="A stage of a streaming decoder.",
        ),
    ],
)
def deconv1d(args: Args, x: Tensor) -> Tensor:
    """Lengthens a signal with a transposed convolution.

    The state is `weight [in_channels, out_channels / groups, kernel_size]` and
    `bias [out_channels]`. With `causal`, which needs `padding=0`, no output depends on a later
    input, and `output_padding` has no effect.

    Initial values, gradients and the two modes are as for `deconv`.
    """
    if args.channels_last:
        return deconvolve(args, x.transpose(1, 2), causal=args.causal).transpose(1, 2)
    return deconvolve(args, x, causal=args.causal)
