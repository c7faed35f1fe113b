"""The `attention` operator."""

from dataclasses import replace

from shapewright import tensor
from shapewright.dims import Size
from shapewright.operators import OURS, Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads, _rotary
from shapewright.operators.sequence._heads import shared_args
from shapewright.operators.sequence._rotary import NO_GRID
from shapewright.tensor import Tensor, arange, init, parameter


def _check(args: Args) -> str | None:
    if fault := _rotary.unused_fault(args) or _heads.biases_fault(args):
        return fault
    if args.spatial_shape == NO_GRID:
        return "relative_position_bias needs spatial_shape" if args.relative_position_bias else None
    if not (args.rope or args.relative_position_bias):
        return "spatial_shape has no effect without rope or relative_position_bias"
    return _rotary.grid_fault(args.spatial_shape)


def _rotary_grid(args: Args) -> tuple[int, int]:
    return NO_GRID if args.relative_position_bias else args.spatial_shape


def _relation(s: Shapes) -> None:
    width = _heads.constrain_heads(s, s["D"])
    _heads.constrain_groups(s)
    _heads.constrain_score_bias(s, s["T"])
    _heads.warn_of_overruled_biases(s)
    if s["rope"]:
        _rotary.constrain_rotation(s, s["T"], width, _rotary_grid(s.args))
    if s["relative_position_bias"]:
        _rotary.fill_grid(s, s["T"], s.args.spatial_shape)


def _relative_bias(heads: Size, rows: int, columns: int) -> Tensor:
    """For each head and pair of cells, the learnt score of the offset between them."""
    across = 2 * columns - 1
    shape = ((2 * rows - 1) * across, heads)
    table = parameter("relative_position_bias_table", shape, init.constant(0))
    cells = (arange(rows).unsqueeze(1) * across + arange(columns)).flatten()
    offsets = cells.unsqueeze(1) - cells + ((rows - 1) * across + columns - 1)
    return table.gather(offsets).permute(2, 0, 1)


@declare(
    "attention",
    category="sequence",
    shape="x[B, T, D], mask?[B, T]:bool, score_bias? -> out[B, T, D]",
    shape_text="`heads` divides D unless `head_dim` is given, and `kv_heads` divides `heads`. "
    "`rope` needs an even head width, and on a grid a multiple of 4. A grid has T cells. "
    "`score_bias` is `[B, heads, T, T]` or `[B, 1, T, T]`.",
    args={
        **shared_args("heads", "causal", "dropout", "bias"),
        "equalized": Arg(bool, False, since="0.7.0", help="Equalise each projection, as `linear`."),
        **shared_args("qkv_bias", "out_bias", "rope"),
        "relative_position_bias": Arg(
            bool, False, help="Add a learnt score for each offset on the grid `spatial_shape`."
        ),
        "spatial_shape": replace(_rotary.GRID, since=None),
        **shared_args("kv_heads", "head_dim", "qk_norm", "rope_theta", since="0.9.0"),
        **_rotary.SCALING,
        **shared_args("window_size", "logit_softcap", "eps", since="0.9.0"),
        **shared_args("biases", "scale", since=OURS),
        **_rotary.PUBLISHED,
    },
    positional=("heads",),
    check=_check,
    relation=_relation,
    cache_elements=_heads.cached_keys_and_values,
    examples=[
        Example("attention(2)", ("B", "T", 8), note="Two heads of width 4, for any length."),
        Example(
            "attention(4, kv_heads=2, causal=True, rope=True, bias=False)",
            ("B", "T", 16),
            note="Grouped-query attention, as in Llama.",
        ),
        Example(
            "attention(2, relative_position_bias=True, spatial_shape=(2, 3))",
            ("B", 6, 8),
            note="One window of a Swin transformer.",
        ),
        Example(
            "attention(tokens, 2, mask=real)",
            {"tokens": ("B", "T", 8), "real": ("B", "T")},
            note="No token attends to padding.",
            input_dtype={"real": "bool"},
        ),
        Example(
            'attention(x, 2, biases="qv", scale=1.0, score_bias=distance_bias(x, 2))',
            ("B", "T", 8),
            note="Two of the four biases, unscaled scores, and a learnt score for each distance.",
        ),
    ],
)
def attention(args: Args, x: Tensor, mask: Tensor | None, score_bias: Tensor | None) -> Tensor:
    """Multi-head self-attention: each token gathers values from the tokens that match it.

    `q_proj`, `k_proj` and `v_proj` make the queries, keys and values, and each head takes an
    adjacent slice of width `h`. Then, in order:

    1. `qk_norm` normalises each head of the queries and keys. The state of `rms_norm` and
       `layer_norm` lies under `q_norm` and `k_norm`.
    2. `rope` rotates them, by row and column if there is a grid that no relative bias uses.
    3. The scores are `q @ k.T` times `scale`, or else over `sqrt(h)`. With `c = logit_softcap`
       they become `c * tanh(score / c)`.
    4. `score_bias` is added. `relative_position_bias_table`, which starts at 0, adds a score for
       each offset.
    5. `causal`, `window_size` and `mask` rule keys out. `mask` is true at real tokens and false at
       padding. A query that is left with no key gathers 0.
    6. A softmax over the keys weighs the values, and `o_proj` maps the joined heads back.

    Gradients reach the input and all parameters. `dropout` acts only in training.
    """
    heads = _heads.Projections(args, x, x, equalized=args.equalized)
    q, k = heads.q, heads.k
    if args.rope:
        rotate = _rotary.Rotation.of(args, args.rope_theta, _rotary_grid(args))
        q, k = rotate(q), rotate(k)
    if args.relative_position_bias:
        by_offset = _relative_bias(args.heads, *args.spatial_shape)
        score_bias = by_offset if score_bias is None else score_bias + by_offset
    mixed = tensor.attention(
        q,
        k,
        heads.v,
        score_bias,
        _heads.key_mask(mask),
        scale=heads.scale,
        causal=args.causal,
        window=args.window_size,
        softcap=args.logit_softcap,
        dropout=args.dropout,
    )
    return heads.output(mixed)
