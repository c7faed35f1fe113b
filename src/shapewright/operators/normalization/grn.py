"""The `grn` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.fixed(s["C"], "the number of channels")


@declare(
    "grn",
    category="normalization",
    shape="x[B, C, H, W] -> out[B, C, H, W]",
    args={
        "eps": Arg(
            float,
            1e-6,
            min=0,
            exclusive_min=True,
            help="Keeps the root and the divisor away from zero.",
        ),
    },
    relation=_relation,
    examples=[
        Example(
            "conv(8, kernel_size=1)\ngelu()\ngrn()",
            ("B", 2, 4, 4),
            note="The wide part of a ConvNeXt V2 block.",
        ),
    ],
)
def grn(args: Args, x: Tensor) -> Tensor:
    """Global response normalisation, as in ConvNeXt V2.

    Takes each channel's strength `g = sqrt(sum(x**2) + eps)` over the image, and
    `n = g / (mean(g) + eps)` with the mean over the channels. The result is
    `gamma * x * n + beta + x`. `gamma` and `beta`, both `[1, C, 1, 1]`, start as zeros, so at first
    the input passes unchanged. Gradients flow through `n`. Training and eval are alike.
    """
    shape, zeros = (1, x.shape[1], 1, 1), tensor.init.constant(0)
    gamma, beta = tensor.parameter("gamma", shape, zeros), tensor.parameter("beta", shape, zeros)
    eps: float = args.eps
    strength = ((x * x).sum((2, 3), keepdim=True) + eps).sqrt()
    relative = strength / (strength.mean(1, keepdim=True) + eps)
    return x * (gamma * relative + 1) + beta
