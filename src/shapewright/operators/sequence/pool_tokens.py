"""The `pool_tokens` operator."""

import math

from shapewright.operators import OURS, Arg, Args, Example, declare
from shapewright.operators.sequence._picking import is_not_padding, refuse_idle_pad_id, token_at
from shapewright.tensor import DType, Tensor, arange, first_maximum, maximum, where


def _pool_real_tokens(mode: str, x: Tensor, mask: Tensor) -> Tensor:
    real, length = mask.unsqueeze(2), x.shape[1]
    count = real.cast(DType.I64).sum(1)
    if mode == "mean":
        return where(real, x, 0).sum(1) / maximum(count, 1).cast(x.dtype)
    if mode == "max":
        pooled = first_maximum(where(real, x, -math.inf), axis=1)
    elif mode == "first":
        pooled = token_at(x, where(mask, arange(length), length - 1).min(1))
    else:
        pooled = token_at(x, where(mask, arange(length), 0).max(1))
    return where(count > 0, pooled, 0)


@declare(
    "pool_tokens",
    category="sequence",
    shape="x[B, T, D], mask?[B, T]:bool, ids?[B, T]:int64 -> out[B, D]",
    args={
        "mode": Arg(
            str,
            "mean",
            choices=("mean", "first", "last", "max"),
            help="What is kept of the tokens.",
        ),
        "pad_id": Arg(int, 0, since=OURS, help="Marks padding in `ids`."),
    },
    positional=("mode",),
    relation=refuse_idle_pad_id,
    examples=[
        Example("pool_tokens()", ("B", "T", 8), note="The mean token."),
        Example(
            'pool_tokens("last")\nlinear(3)', ("B", 5, 8), note="Classifies by the last token."
        ),
        Example(
            "pool_tokens(tokens, mask=real)",
            {"tokens": ("B", "T", 8), "real": ("B", "T")},
            note="A sentence embedding that leaves the padding out.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def pool_tokens(args: Args, x: Tensor, mask: Tensor | None, ids: Tensor | None) -> Tensor:
    """Reduces each sequence to one vector: its mean, its first or last token, or its maximum.

    `mask` is true at real tokens and false at padding, which may lie anywhere. With `ids`, each
    token whose id is `pad_id` is padding too. Only real tokens count, so `last` takes the last real
    one. A sequence without any gives 0.

    The gradient goes to the tokens that were used; of equal maxima, to the first. Training and
    eval are alike.
    """
    if ids is not None:
        is_real = is_not_padding(ids, args.pad_id)
        mask = is_real if mask is None else mask & is_real
    if mask is not None:
        return _pool_real_tokens(args.mode, x, mask)
    if args.mode in ("first", "last"):
        return x[:, 0 if args.mode == "first" else -1]
    return x.mean(1) if args.mode == "mean" else first_maximum(x, axis=1)
