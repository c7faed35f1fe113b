"""The `matmul` operator."""

from shapewright.operators import Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.last_resort(_assume_matrices)


def _assume_matrices(s: Shapes) -> None:
    if not s.has_rank("a"):
        s.axes("a", 3)


@declare(
    "matmul",
    category="arithmetic",
    shape="a[B, ..., N, K], b[B, ..., K, M] -> out[B, ..., N, M]",
    shape_text="Ranks 3 to 8. If nothing in the network gives the rank, it is 3.",
    broadcasts=True,
    relation=_relation,
    examples=[
        Example(
            "q = linear(x, 3)\nk = linear(x)\nmatmul(q, transpose(k, 1, 2))",
            ("B", "T", 5),
            note="A score for each pair of tokens; the width of `k` is solved.",
        ),
    ],
)
def matmul(args: Args, a: Tensor, b: Tensor) -> Tensor:
    """Multiplies the matrices on the last two axes.

    A config may write it as `a @ b`. A leading axis that is known to be 1 stretches. For a result
    with gradient `g`, that of `a` is `g @ b.T` and that of `b` is `a.T @ g`. Training and eval are
    alike.
    """
    return a @ b
