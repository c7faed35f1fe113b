"""The `cross_attention` operator."""

from shapewright import tensor
from shapewright.operators import OURS, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads
from shapewright.operators.sequence._heads import shared_args
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.fixed(s["D_ctx"], "the width of context")
    _heads.constrain_heads(s, s["D"])
    _heads.constrain_groups(s)
    _heads.constrain_score_bias(s, s["S"])
    _heads.warn_of_overruled_biases(s)


@declare(
    "cross_attention",
    category="sequence",
    shape="x[B, T, D], context[B, S, D_ctx], mask?[B, S]:bool, score_bias? -> out[B, T, D]",
    shape_text="`heads` divides D unless `head_dim` is given, and `kv_heads` divides `heads`. "
    "`score_bias` is `[B, heads, T, S]` or `[B, 1, T, S]`.",
    args={
        **shared_args("heads", "bias", "dropout"),
        **shared_args("qkv_bias", "out_bias", "kv_heads", "head_dim", since="0.9.0"),
        **shared_args("qk_norm", "logit_softcap", "eps", since="0.9.0"),
        **shared_args("biases", "scale", since=OURS),
    },
    positional=("heads",),
    check=_heads.biases_fault,
    relation=_relation,
    cache_elements=_heads.cached_keys_and_values,
    examples=[
        Example(
            "cross_attention(target, source, 2)",
            {"target": ("B", "T", 8), "source": ("B", "S", 6)},
            note="A decoder reads its encoder, whose length and width are its own.",
        ),
        Example(
            'cross_attention(image, text, 4, kv_heads=1, qk_norm="rms_norm", mask=real)',
            {"image": ("B", 4, 8), "text": ("B", 5, 6), "real": ("B", 5)},
            note="Patches read a padded prompt.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def cross_attention(
    args: Args, x: Tensor, context: Tensor, mask: Tensor | None, score_bias: Tensor | None
) -> Tensor:
    """Each token of `x` gathers values from the tokens of another sequence, `context`.

    It is `attention` without positions: `q_proj` reads `x`, `k_proj` and `v_proj` read `context`,
    and `o_proj` maps the joined heads back to the width of `x`. `mask` is true at the real tokens
    of `context`. If there are none, the heads gather 0.

    Gradients reach both inputs and all parameters. `dropout` acts only in training.
    """
    heads = _heads.Projections(args, x, context)
    mixed = tensor.attention(
        heads.q,
        heads.k,
        heads.v,
        score_bias,
        _heads.key_mask(mask),
        scale=heads.scale,
        softcap=args.logit_softcap,
        dropout=args.dropout,
    )
    return heads.output(mixed)
