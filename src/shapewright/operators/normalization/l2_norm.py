"""The `l2_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    axis_index(s, "dim", s.rank("x"))


@declare(
    "l2_norm",
    category="normalization",
    shape="x[B, ...] -> out[B, ...]",
    args={
        "dim": axis_argument(-1, help="The axis of the vectors; -1 is the last. Not the batch."),
        "eps": Arg(float, 1e-6, min=0, exclusive_min=True, help="The least divisor."),
    },
    positional=("dim",),
    relation=_relation,
    examples=[
        Example("linear(4)\nl2_norm()", ("B", 8), note="Embeddings for cosine similarity."),
    ],
)
def l2_norm(args: Args, x: Tensor) -> Tensor:
    """Scales vectors along one axis to length 1.

    Computes `x / max(sqrt(sum(x**2)), eps)`, so a vector of zeros stays zero. Gradients flow
    through the length unless it is below `eps`. Training and eval are alike.
    """
    return tensor.l2_normalize(x, axis=args.dim, eps=args.eps)
