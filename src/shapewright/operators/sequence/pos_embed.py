"""The `pos_embed` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence._tokenwise import MAX_COUNT
from shapewright.tensor import Tensor, init, parameter, position_rows


def _relation(s: Shapes) -> None:
    s.fixed(s["D"], "the width")
    s.at_most(s["T"], s["max_len"], "the number of tokens, which max_len limits,")


@declare(
    "pos_embed",
    category="sequence",
    shape="x[B, T, D] -> out[B, T, D]",
    shape_text="`T <= max_len`.",
    args={"max_len": Arg(int, min=1, max=MAX_COUNT, help="The greatest number of tokens.")},
    positional=("max_len",),
    relation=_relation,
    examples=[
        Example("pos_embed(64)", ("B", "T", 8), note="Any length up to 64."),
        Example("cls_token()\npos_embed(5)", ("B", 4, 8), note="The class token has a place too."),
    ],
)
def pos_embed(args: Args, x: Tensor) -> Tensor:
    """Adds a learnt vector for each position.

    Token `t` gets row `t` of `weight [max_len, D]`, which starts as normal draws with standard
    deviation 0.02.

    The gradient passes to the input unchanged, and to the first T rows summed over the batch.
    Training and eval are alike.
    """
    weight = parameter("weight", (args.max_len, x.shape[2]), init.normal(std=0.02))
    return x + position_rows(weight, length=x.shape[1])
