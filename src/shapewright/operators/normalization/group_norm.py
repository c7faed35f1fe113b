"""The `group_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.normalization._gains import fixed_if_affine
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    fixed_if_affine("C")(s)
    s.divides(s["num_groups"], s["C"], "the number of channels")


@declare(
    "group_norm",
    category="normalization",
    shape="x[B, C, ...] -> out[B, C, ...]",
    shape_text="`num_groups` divides `C`.",
    args={
        "num_groups": Arg(int, min=1, help="Number of blocks."),
        "num_channels": Arg(
            int, inferable=True, min=1, dim="C", symbolic=True, help="Number of channels."
        ),
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance."),
        "affine": Arg(bool, True, help="Learn a gain and a bias for each channel."),
    },
    positional=("num_groups",),
    relation=_relation,
    examples=[
        Example(
            "conv(8, kernel_size=3)\ngroup_norm(2)\nsilu()",
            ("B", 3, 6, 6),
            note="Two groups of four channels.",
        ),
    ],
)
def group_norm(args: Args, x: Tensor) -> Tensor:
    """Normalises blocks of adjacent channels within each sample.

    Computes `(x - mean) / sqrt(var + eps) * weight + bias`. The mean and the biased variance are
    taken over a block's channels and all later axes, and gradients flow through them. `weight [C]`
    starts as ones and `bias [C]` as zeros. Training and eval are alike.
    """
    return tensor.GroupNorm(
        "", args.num_groups, args.num_channels, eps=args.eps, affine=args.affine
    )(x)
