"""The `dy_tanh` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.normalization._gains import fixed_if_affine
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.usual_rank("x", 3)
    fixed_if_affine("D")(s)


@declare(
    "dy_tanh",
    category="activation",
    shape="x[B, ..., D] -> out[B, ..., D]",
    shape_text="If nothing in the network gives the rank, it is 3.",
    identity="dynamic_tanh",
    args={
        "dim": Arg(
            int, inferable=True, min=1, dim="D", symbolic=True, help="Width of the last axis."
        ),
        "init_alpha": Arg(float, 1.0, help="The input's scale before training."),
        "affine": Arg(bool, True, help="Learn a gain and a bias for each feature."),
    },
    positional=("dim",),
    relation=_relation,
    examples=[
        Example(
            "dy_tanh(init_alpha=0.5)\nlinear(4)",
            ("B", "T", 6),
            note="In the place of a layer norm.",
        ),
    ],
)
def dy_tanh(args: Args, x: Tensor) -> Tensor:
    """Dynamic tanh, which stands in for a normalisation without taking statistics.

    Computes `gamma * tanh(alpha * x) + beta`. The scalar `alpha` starts at `init_alpha`. With
    `affine`, `gamma [D]` starts as ones and `beta [D]` as zeros. Gradients reach the input and all
    three. Training and eval are alike.
    """
    alpha = tensor.parameter("alpha", (), tensor.init.constant(args.init_alpha))
    squeezed = (x * alpha).tanh()
    if not args.affine:
        return squeezed
    gamma = tensor.parameter("gamma", (args.dim,), tensor.init.constant(1))
    return squeezed * gamma + tensor.parameter("beta", (args.dim,), tensor.init.constant(0))
