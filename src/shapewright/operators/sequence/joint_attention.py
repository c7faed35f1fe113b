"""The `joint_attention` operator."""

import math

from shapewright import tensor
from shapewright.operators import Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads
from shapewright.operators.sequence._heads import shared_args
from shapewright.tensor import DType, Linear, Tensor, concat, full


def _relation(s: Shapes) -> None:
    s.fixed(s["D_c"], "the width of context")
    _heads.constrain_heads(s, s["D_x"])


def _real(tokens: Tensor, mask: Tensor | None) -> Tensor:
    return full(tokens.shape[:2], True, DType.BOOL) if mask is None else mask


@declare(
    "joint_attention",
    identity="mmdit_attention",
    category="sequence",
    shape="x[B, T_x, D_x], context[B, T_c, D_c], mask?[B, T_c]:bool, x_mask?[B, T_x]:bool"
    " -> out[B, T_x, D_x], ctx_out[B, T_c, D_c]",
    shape_text="`heads` divides D_x unless `head_dim` is given.",
    args=shared_args("heads", "head_dim", "qk_norm", "bias", "dropout", "eps"),
    positional=("heads",),
    relation=_relation,
    examples=[
        Example(
            "patches, words = joint_attention(image, text, 2)",
            {"image": ("B", 4, 8), "text": ("B", 3, 6)},
            {"patches": ("B", 4, 8), "words": ("B", 3, 6)},
            "The two streams of a multimodal diffusion transformer.",
        ),
        Example(
            'patches, words = joint_attention(image, text, 2, qk_norm="rms_norm", mask=real)',
            {"image": ("B", 4, 8), "text": ("B", "S", 6), "real": ("B", "S")},
            {"patches": ("B", 4, 8), "words": ("B", "S", 6)},
            "The text is padded.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def joint_attention(
    args: Args, x: Tensor, context: Tensor, mask: Tensor | None, x_mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """One attention over the tokens of two sequences, each of which has its own projections.

    `x` has `x_q_proj`, `x_k_proj`, `x_v_proj` and `x_out_proj`, and for `rms_norm` the gains
    `x_q_norm.weight` and `x_k_norm.weight`. `context` has the same with the prefix `c_`. The head
    width `h` follows from `x`, and the scores are divided by `sqrt(h)`. Every token sees all tokens
    of both sequences, and each sequence's results go through its own output projection.

    As in `cross_attention`, `mask` is true at the real tokens of `context`. `x_mask` does the same
    for `x`.

    Gradients reach both inputs and all parameters. `dropout` acts only in training.
    """
    streams, width = {"x": x, "c": context}, _heads.head_width(args, x.shape[2])
    inner, heads, outputs = args.heads * width, {}, []
    for stream, tokens in streams.items():
        for role in "qkv":
            project = Linear(f"{stream}_{role}_proj", tokens.shape[2], inner, bias=args.bias)
            heads[stream, role] = _heads.split_heads(project(tokens), args.heads)
        outputs.append(Linear(f"{stream}_out_proj", inner, tokens.shape[2], bias=args.bias))
    for (stream, role), each in heads.items():
        if role != "v":
            heads[stream, role] = _heads.head_norm(args, f"{stream}_{role}_norm", width)(each)
    q, k, v = (concat([heads[stream, role] for stream in streams], 2) for role in "qkv")
    if mask is not None or x_mask is not None:
        mask = concat([_real(x, x_mask), _real(context, mask)], 1)
    mixed = tensor.attention(
        q, k, v, mask=_heads.key_mask(mask), scale=1 / math.sqrt(width), dropout=args.dropout
    )
    first, second = _heads.join_heads(mixed).split([x.shape[1], context.shape[1]], 1)
    return outputs[0](first), outputs[1](second)
