"""The `transformer_block` operator."""

from collections.abc import Callable
from dataclasses import replace

from shapewright.dims import Size
from shapewright.operators import OURS, Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads, _rotary, _tokenwise
from shapewright.operators.sequence._heads import shared_args
from shapewright.operators.sequence._parts import bound
from shapewright.operators.sequence.attention import attention
from shapewright.operators.sequence.feed_forward import feed_forward
from shapewright.operators.sequence.swiglu import swiglu
from shapewright.tensor import Layer, LayerNorm, RMSNorm, Tensor, init, parameter, submodule


def _check(args: Args) -> str | None:
    return _rotary.unused_fault(args) or _heads.biases_fault(args)


def _relation(s: Shapes) -> None:
    width = _heads.constrain_heads(s, s["D"])
    _heads.constrain_groups(s)
    _heads.constrain_score_bias(s, s["T"])
    _heads.warn_of_overruled_biases(s)
    if s["rope"]:
        _rotary.constrain_rotation(s, s["T"], width, _rotary.NO_GRID)


def _norm(args: Args, path: str, width: Size) -> Layer:
    if args.norm == "rms_norm":
        return RMSNorm(path, width, eps=args.eps, zero_centered=args.zero_centered)
    return LayerNorm(path, width, eps=args.eps, bias=args.bias)


@declare(
    "transformer_block",
    category="sequence",
    shape="x[B, T, D], mask?[B, T]:bool, score_bias? -> out[B, T, D]",
    shape_text="`heads` divides D unless `head_dim` is given, and `kv_heads` divides `heads`. "
    "`rope` needs an even head width. `score_bias` is `[B, heads, T, T]` or `[B, 1, T, T]`.",
    args={
        **shared_args("heads"),
        "mlp_ratio": Arg(int, 4, min=1, help="How many times wider the hidden layer is."),
        "activation": _tokenwise.ACTIVATION,
        "norm": Arg(str, "layer_norm", choices=("layer_norm", "rms_norm"), help="Both norms."),
        **shared_args("causal"),
        "dropout": replace(
            attention.args["dropout"],
            help="Dropout on the attention weights and an `mlp`'s middle.",
        ),
        "layer_scale": Arg(bool, False, help="Multiply each branch by a learnt vector."),
        "layer_scale_init": Arg(float, 1e-5, min=0, help="What those vectors start as."),
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="The `eps` of every norm."),
        "ffn_kind": Arg(
            str,
            "mlp",
            choices=("mlp", "swiglu", "gated"),
            since="0.9.0",
            help="The second branch: a `feed_forward`, a `swiglu`, or one gated by `activation`.",
        ),
        "hidden": Arg(
            int, 0, min=0, since="0.9.0", help="Width of the hidden layer; 0 uses `mlp_ratio`."
        ),
        **shared_args("rope", "rope_theta", "kv_heads", "qk_norm", since="0.9.0"),
        "bias": Arg(bool, True, since="0.9.0", help="Give projections and layer norms biases."),
        **shared_args("head_dim", "window_size", "logit_softcap", since="0.10.0"),
        **shared_args("qkv_bias", "out_bias", since="0.10.0"),
        "zero_centered": Arg(
            bool, False, since="0.10.0", help="Store the gain of an `rms_norm` minus 1."
        ),
        "post_norm": Arg(
            bool, False, since="0.10.0", help="Normalise after each addition, as BERT does."
        ),
        **shared_args("biases", "scale", since=OURS),
        **{name: replace(arg, since=OURS) for name, arg in _rotary.SCALING.items()},
        **_rotary.PUBLISHED,
    },
    positional=("heads",),
    check=_check,
    relation=_relation,
    cache_elements=_heads.cached_keys_and_values,
    examples=[
        Example("transformer_block(2, causal=True)", ("B", "T", 8), note="A layer of GPT-2."),
        Example(
            'transformer_block(4, kv_heads=2, causal=True, rope=True, norm="rms_norm",\n'
            '                  ffn_kind="swiglu", hidden=20, bias=False)',
            ("B", "T", 8),
            note="A layer of Llama.",
        ),
        Example(
            "transformer_block(tokens, 2, post_norm=True, mask=real)",
            {"tokens": ("B", "T", 8), "real": ("B", "T")},
            note="A layer of BERT, on padded sentences.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def transformer_block(
    args: Args, x: Tensor, mask: Tensor | None, score_bias: Tensor | None
) -> Tensor:
    """One layer of a transformer: attention and then a feed-forward layer, each added to its input.

    Computes `y = x + attn(norm1(x))` and then `y + ffn(norm2(y))`. With `post_norm` it computes
    `y = norm1(x + attn(x))` and then `norm2(y + ffn(y))`. With `layer_scale`, `gamma1` and `gamma2`
    multiply the two branches.

    `attn` is an `attention`, which gets `mask`, `score_bias` and the arguments of the same names.
    `ffn` is a `feed_forward` or a `swiglu`. State lies under those names, as in
    `attn.q_proj.weight`.

    Gradients reach the input and all parameters. `dropout` acts only in training, and never on the
    residual path.
    """
    width = x.shape[2]
    norms = [_norm(args, f"norm{number}", width) for number in (1, 2)]
    ffn = feed_forward if args.ffn_kind == "mlp" else swiglu
    ffn_args = Args(**(vars(args) | {"hidden": args.hidden or args.mlp_ratio * width}))
    if args.ffn_kind == "gated":
        ffn_args.gating = args.activation
    branches: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: submodule("attn", bound(attention, args), x, mask=mask, score_bias=score_bias),
        lambda x: submodule("ffn", bound(ffn, ffn_args), x),
    )
    for number, (norm, branch) in enumerate(zip(norms, branches, strict=True), 1):
        change = branch(x if args.post_norm else norm(x))
        if args.layer_scale:
            change *= parameter(f"gamma{number}", (width,), init.constant(args.layer_scale_init))
        x = norm(x + change) if args.post_norm else x + change
    return x
