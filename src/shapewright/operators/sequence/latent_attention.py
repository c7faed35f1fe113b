"""The `latent_attention` operator."""

import math
from collections.abc import Mapping
from dataclasses import replace

from shapewright import tensor
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads, _rotary
from shapewright.operators.sequence._heads import shared_args, split_heads
from shapewright.tensor import Linear, RMSNorm, Tensor, concat


def _check(args: Args) -> str | None:
    if not args.qk_rope_head_dim:
        return None
    return _rotary.grid_fault(args.spatial_shape) or _rotary.scaling_fault(args)


def _relation(s: Shapes) -> None:
    _heads.constrain_heads(s, s["D"], "qk_nope_head_dim")
    if s.args.qk_rope_head_dim:
        _rotary.constrain_rotation(s, s["T"], s["qk_rope_head_dim"], s.args.spatial_shape)


def _cached(args: Args, shapes: Mapping[str, tuple[int, ...]]) -> int:
    batch, length, _ = shapes["x"]
    per_token: int = args.kv_lora_rank + args.qk_rope_head_dim
    return batch * length * per_token


def _absorb_weights(args: Args) -> None:
    if args.bias:
        raise ShapewrightError("E_UNSUPPORTED", "absorb_weights needs bias=False")


@declare(
    "latent_attention",
    category="sequence",
    shape="x[B, T, D], mask?[B, T]:bool -> out[B, T, D]",
    shape_text="`heads` divides D unless `qk_nope_head_dim` is given. `qk_rope_head_dim` is even, "
    "and on a grid a multiple of 4. A grid has T cells.",
    args={
        **shared_args("heads"),
        "kv_lora_rank": Arg(int, min=1, help="Width of the latent behind the keys and values."),
        "q_lora_rank": Arg(int, 0, min=0, help="Width of a latent behind the queries; 0 is none."),
        "qk_nope_head_dim": Arg(
            int, 0, min=0, help="Unrotated features of a head's keys; 0 is `D / heads`."
        ),
        "qk_rope_head_dim": Arg(int, 0, min=0, help="Rotated features of a head's keys."),
        "v_head_dim": Arg(
            int, 0, min=0, help="Width of a head's values; 0 is that of the unrotated keys."
        ),
        "causal": replace(shared_args("causal")["causal"], default=True),
        "rope_theta": _rotary.THETA,
        **_rotary.SCALING,
        "spatial_shape": _rotary.GRID,
        "bias": Arg(bool, False, help="Give the projections biases."),
        "softmax_scale": Arg(
            float, 0.0, min=0.0, help="Multiplies the scores; 0 is `1 / sqrt(width of a key)`."
        ),
        **_rotary.PUBLISHED,
    },
    positional=("heads", "kv_lora_rank"),
    check=_check,
    relation=_relation,
    methods={"absorb_weights": _absorb_weights},
    cache_elements=_cached,
    examples=[
        Example("latent_attention(2, 3)", ("B", "T", 8), note="Keys and values from 3 features."),
        Example(
            "latent_attention(2, 4, q_lora_rank=5, qk_rope_head_dim=2, v_head_dim=3)",
            ("B", "T", 8),
            note="The form that DeepSeek-V2 uses.",
        ),
    ],
)
def latent_attention(args: Args, x: Tensor, mask: Tensor | None) -> Tensor:
    """Multi-head latent attention: all keys and values come from one narrow vector per token.

    That vector is `kv_norm(kv_down(x))`, and `k_up` and `v_up` expand it for each head. The queries
    are `q_up(x)`, or `q_up(q_norm(q_down(x)))` with `q_lora_rank`. The norms are RMS norms with
    `eps` 1e-6.

    With `qk_rope_head_dim`, each query head has that many more features, and `k_rope_proj(x)` is
    appended to every key head. Those parts are rotated as by `rope`.

    The rest is as in `attention`, with `o_proj` and `mask`, but `causal` is on by default.
    Gradients reach the input and all parameters. Training and eval are alike.

    For programs written for HNDL, the PyTorch module accepts `absorb_weights()` unless it has
    biases. There it changes no result, and here it changes nothing. Generation caches the
    expanded keys and values; `profile` counts the narrow vector, as HNDL's does.
    """

    def project(path: str, source: Tensor, width: Size) -> Tensor:
        return Linear(path, source.shape[2], width, bias=args.bias)(source)

    def compress(name: str, rank: int) -> Tensor:
        narrow = project(f"{name}_down", x, rank)
        return RMSNorm(f"{name}_norm", rank, eps=1e-6)(narrow)

    heads, turned = args.heads, args.qk_rope_head_dim
    plain = args.qk_nope_head_dim or x.shape[2] // heads
    rotate = _rotary.Rotation.of(args, args.rope_theta, args.spatial_shape)
    latent = compress("kv", args.kv_lora_rank)
    k = split_heads(project("k_up", latent, heads * plain), heads)
    v = split_heads(project("v_up", latent, heads * (args.v_head_dim or plain)), heads)
    if turned:
        shared = rotate(project("k_rope_proj", x, turned)).unsqueeze(1)
        k = concat([k, shared.expand(*k.shape[:3], turned)], 3)
    source = compress("q", args.q_lora_rank) if args.q_lora_rank else x
    q = split_heads(project("q_up", source, heads * (plain + turned)), heads)
    if turned:
        first, last = q.split([plain, turned], 3)
        q = concat([first, rotate(last)], 3)
    scale = args.softmax_scale or 1 / math.sqrt(plain + turned)
    mixed = tensor.attention(q, k, v, mask=_heads.key_mask(mask), scale=scale, causal=args.causal)
    return project("o_proj", _heads.join_heads(mixed), x.shape[2])
