"""The `pos_embed` operator."""

from shapewright.operators import OURS, Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence._picking import is_not_padding, refuse_idle_pad_id
from shapewright.operators.sequence._tokenwise import MAX_COUNT
from shapewright.tensor import DType, Tensor, arange, init, parameter, position_rows, where


def _relation(s: Shapes) -> None:
    s.fixed(s["D"], "the width")
    refuse_idle_pad_id(s)
    skipped = s.args.pad_id + 1 if "ids" in s.inputs else 0
    s.at_most(s["T"], s["max_len"] - skipped, "the number of tokens, which max_len limits,")


def _rows_after_padding(ids: Tensor, pad_id: int) -> Tensor:
    is_real, at = is_not_padding(ids, pad_id), arange(ids.shape[1])
    counts = (is_real.unsqueeze(1) & (at <= at.unsqueeze(1))).cast(DType.I64).sum(2)
    return where(is_real, counts, 0) + pad_id


@declare(
    "pos_embed",
    category="sequence",
    shape="x[B, T, D], ids?[B, T]:int64 -> out[B, T, D]",
    shape_text="`T <= max_len`; with `ids`, `T < max_len - pad_id`.",
    args={
        "max_len": Arg(int, min=1, max=MAX_COUNT, help="The greatest number of tokens."),
        "pad_id": Arg(int, 0, min=0, max=MAX_COUNT, since=OURS, help="Marks padding in `ids`."),
    },
    positional=("max_len",),
    relation=_relation,
    examples=[
        Example("pos_embed(64)", ("B", "T", 8), note="Any length up to 64."),
        Example("cls_token()\npos_embed(5)", ("B", 4, 8), note="The class token has a place too."),
        Example(
            "embedding(x, 16, 8)\npos_embed(66, ids=x, pad_id=1)",
            ("B", "T"),
            note="RoBERTa's positions, which pass over padding.",
            input_dtype="int64",
        ),
    ],
)
def pos_embed(args: Args, x: Tensor, ids: Tensor | None) -> Tensor:
    """Adds a learnt vector for each position.

    Token `t` gets row `t` of `weight [max_len, D]`, which starts as normal draws with standard
    deviation 0.02. With `ids`, padding gets row `pad_id`, and the other tokens get the rows after
    it, in order.

    The gradient passes to the input unchanged, and to each row from the tokens that got it.
    Training and eval are alike.
    """
    weight = parameter("weight", (args.max_len, x.shape[2]), init.normal(std=0.02))
    if ids is not None:
        return x + weight.gather(_rows_after_padding(ids, args.pad_id))
    return x + position_rows(weight, length=x.shape[1])
