"""The `cls_token` operator."""

from shapewright.operators import Args, Example, Shapes, declare
from shapewright.tensor import Tensor, concat, init, parameter


def _relation(s: Shapes) -> None:
    s.fixed(s["D"], "the width")
    s.equal(s["T_plus"], s["T"] + 1, "the number of tokens of the result")


@declare(
    "cls_token",
    category="sequence",
    shape="x[B, T, D] -> out[B, T_plus, D]",
    shape_text="`T_plus = T + 1`.",
    relation=_relation,
    examples=[
        Example("cls_token()", ("B", "T", 8), note="One token more."),
        Example(
            'cls_token()\nattention(2)\npool_tokens("first")',
            ("B", 4, 8),
            note="The new token gathers a summary of the others.",
        ),
    ],
)
def cls_token(args: Args, x: Tensor) -> Tensor:
    """Puts a learnt token before the others.

    `token [1, 1, D]` starts as normal draws with standard deviation 0.02. Its gradient is that of
    position 0, summed over the batch. Training and eval are alike.
    """
    batch, _, width = x.shape
    token = parameter("token", (1, 1, width), init.normal(std=0.02))
    return concat([token.expand(batch, 1, width), x], 1)
