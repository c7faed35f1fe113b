"""The `resblock` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import window
from shapewright.tensor import ACTIVATIONS, BatchNorm, Conv, GroupNorm, Tensor


def _middle_width(out_channels: int, ratio: int) -> int:
    return max(1, out_channels // ratio)


def _relation(s: Shapes) -> None:
    stride = s["stride"]
    for axis, what in (("H", "height"), ("W", "width")):
        size = window(s, s[f"{axis}_in"], what, kernel=1, stride=stride)
        s.equal(s[f"{axis}_out"], size, f"the {what} of the result")
    if s["norm"] == "group_norm":
        s.divides(s["groups"], s["C_out"], "out_channels, for group_norm,")
        if s["kind"] == "bottleneck":
            width = _middle_width(s.args.out_channels, s.args.bottleneck_ratio)
            s.divides(s["groups"], width, "the bottleneck's width, for group_norm,")


@declare(
    "resblock",
    category="vision",
    shape="x[B, C_in, H_in, W_in] -> out[B, C_out, H_out, W_out]",
    shape_text="On each axis, `out = (in - 1) // stride + 1`.",
    args={
        "out_channels": Arg(
            int, inferable=True, min=1, dim="C_out", help="Channels of the result."
        ),
        "in_channels": Arg(int, inferable=True, min=1, dim="C_in", help="Channels of the input."),
        "stride": Arg(int, 1, min=1, help="Stride of the first 3x3 convolution and the shortcut."),
        "norm": Arg(
            str,
            "batch_norm",
            choices=("batch_norm", "group_norm", "none"),
            help="The norm after each convolution.",
        ),
        "groups": Arg(int, 8, min=1, help="Groups of `group_norm`, which must divide each width."),
        "kind": Arg(
            str, "basic", choices=("basic", "bottleneck"), since="0.10.0", help="The branch's form."
        ),
        "bottleneck_ratio": Arg(
            int, 4, min=1, since="0.10.0", help="How many times narrower a bottleneck is."
        ),
        "activation": Arg(
            str, "relu", choices=("relu", "silu", "gelu"), since="0.10.0", help="The non-linearity."
        ),
    },
    positional=("out_channels",),
    relation=_relation,
    examples=[
        Example(
            "resblock(4)\nresblock(8, stride=2)", ("B", 4, 8, 8), note="Two stages of a ResNet."
        ),
        Example(
            'resblock(16, kind="bottleneck", norm="group_norm", groups=2, activation="silu")',
            ("B", 8, 5, 5),
            note="A bottleneck that does not depend on the batch.",
        ),
        Example(
            'resblock(norm="none")', ("B", 3, 4, 4), ("B", 3, 4, 4), "Biases replace the norms."
        ),
    ],
)
def resblock(args: Args, x: Tensor) -> Tensor:
    """A residual block of a ResNet: `activation(branch(x) + shortcut(x))`.

    A `basic` branch is two 3x3 convolutions, `conv1` and `conv2`. A `bottleneck` is a 1x1 `conv1`
    to `out_channels // bottleneck_ratio` channels (at least one), a 3x3 `conv2`, and a 1x1 `conv3`
    back out. Each is followed by its norm, `norm1` and so on, and all but the last by the
    activation. The convolutions have biases only if there are no norms.

    The shortcut is the input itself where the shapes allow. Otherwise it is a strided 1x1
    convolution, `shortcut.0`, and its norm, `shortcut.1`.

    Gradients flow through both paths. Training and eval differ only as they do for `batch_norm`.
    """
    activate, wide = ACTIVATIONS[args.activation], args.out_channels

    def convolve(x: Tensor, conv: str, norm: str, width: int, kernel: int, stride: int) -> Tensor:
        size, bias = (kernel, kernel), args.norm == "none"
        y = Conv(conv, x.shape[1], width, size, stride=stride, padding=kernel // 2, bias=bias)(x)
        if args.norm == "batch_norm":
            return BatchNorm(norm, width)(y)
        return GroupNorm(norm, args.groups, width)(y) if args.norm == "group_norm" else y

    narrow = _middle_width(wide, args.bottleneck_ratio)
    basic = [(wide, 3, args.stride), (wide, 3, 1)]
    bottleneck = [(narrow, 1, 1), (narrow, 3, args.stride), (wide, 1, 1)]
    branch = x
    for k, stage in enumerate(basic if args.kind == "basic" else bottleneck, 1):
        branch = convolve(activate(branch) if k > 1 else branch, f"conv{k}", f"norm{k}", *stage)
    if args.stride != 1 or args.in_channels != wide:
        x = convolve(x, "shortcut.0", "shortcut.1", wide, 1, args.stride)
    return activate(branch + x)
