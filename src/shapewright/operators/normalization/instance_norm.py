"""The `instance_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.normalization._gains import fixed_if_affine
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    fixed_if_affine("C")(s)
    if s.rank("x") == 2:
        s.fail(
            "E_CONSTRAINT",
            "instance_norm needs an axis after the channels to normalise over",
            fix="use layer_norm() for feature vectors",
        )


@declare(
    "instance_norm",
    category="normalization",
    shape="x[B, C, ...] -> out[B, C, ...]",
    shape_text="Ranks 3 to 8.",
    args={
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance."),
        "affine": Arg(bool, False, help="Learn a gain and a bias for each channel."),
        "num_features": Arg(
            int, inferable=True, min=1, dim="C", symbolic=True, help="Number of channels."
        ),
    },
    relation=_relation,
    examples=[
        Example(
            "instance_norm(affine=True)",
            ("B", 3, "H", "W"),
            note="Removes each image's own brightness and contrast.",
        ),
    ],
)
def instance_norm(args: Args, x: Tensor) -> Tensor:
    """Normalises each channel of each sample over the later axes.

    Computes `(x - mean) / sqrt(var + eps)` with the biased variance. With `affine` it then applies
    `weight [C]`, which starts as ones, and `bias [C]`, which starts as zeros. Gradients flow
    through the mean and the variance. There are no running statistics. Training and eval are alike.
    """
    return tensor.InstanceNorm("", args.num_features, eps=args.eps, affine=args.affine)(x)
