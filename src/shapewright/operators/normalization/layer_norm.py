"""The `layer_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.normalization._gains import fixed_if_affine
from shapewright.tensor import Tensor


@declare(
    "layer_norm",
    category="normalization",
    shape="x[B, ..., D] -> out[B, ..., D]",
    args={
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance."),
        "affine": Arg(bool, True, help="Learn a gain for each feature."),
        "bias": Arg(bool, True, since="0.9.0", help="With `affine`, learn a bias too."),
    },
    relation=fixed_if_affine("D"),
    examples=[
        Example("x + linear(layer_norm())", ("B", "T", 6), note="A pre-norm residual block."),
        Example("layer_norm(affine=False)", ("B", "D"), note="Without state the width may vary."),
    ],
)
def layer_norm(args: Args, x: Tensor) -> Tensor:
    """Normalises the last axis to mean 0 and variance 1.

    Computes `(x - mean) / sqrt(var + eps) * weight + bias` at any rank. The variance is biased, and
    is taken about the mean, so a large offset loses no precision. `weight [D]` starts as ones and
    `bias [D]` as zeros. Gradients flow through the mean and the variance. Training and eval are
    alike.
    """
    return tensor.LayerNorm("", x.shape[-1], eps=args.eps, affine=args.affine, bias=args.bias)(x)
