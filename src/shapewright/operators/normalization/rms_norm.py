"""The `rms_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.normalization._gains import fixed_if_affine
from shapewright.tensor import Tensor


def _check(args: Args) -> str | None:
    if args.zero_centered and not args.affine:
        return "zero_centered describes the learnt gain, and with affine=False there is none"
    return None


@declare(
    "rms_norm",
    category="normalization",
    shape="x[B, ..., D] -> out[B, ..., D]",
    args={
        "eps": Arg(float, 1e-6, min=0, exclusive_min=True, help="Added to the mean square."),
        "affine": Arg(bool, True, help="Learn a gain for each feature."),
        "zero_centered": Arg(bool, False, since="0.9.0", help="Store the gain minus 1."),
    },
    check=_check,
    relation=fixed_if_affine("D"),
    examples=[
        Example("rms_norm()\nlinear(4)", ("B", "T", 6), note="Before a projection."),
        Example(
            "rms_norm(zero_centered=True)", ("B", 6), note="Weight decay pulls this gain towards 1."
        ),
    ],
)
def rms_norm(args: Args, x: Tensor) -> Tensor:
    """Scales the last axis to a mean square of 1.

    Computes `x / sqrt(mean(x**2) + eps) * weight`. `weight [D]` starts as ones. With
    `zero_centered`, as in Gemma, it starts as zeros and the gain is `1 + weight`. Gradients flow
    through the mean square. Training and eval are alike.
    """
    return tensor.RMSNorm(
        "", x.shape[-1], eps=args.eps, affine=args.affine, zero_centered=args.zero_centered
    )(x)
