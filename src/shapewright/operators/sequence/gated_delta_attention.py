"""The `gated_delta_attention` operator."""

from collections.abc import Mapping

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads
from shapewright.operators.sequence._filtering import CausalConv
from shapewright.operators.sequence._heads import shared_args, split_heads
from shapewright.tensor import Linear, Tensor, init, parameter, sigmoid, silu, where


def _relation(s: Shapes) -> None:
    _heads.constrain_heads(s, s["D"])


def _low_rank(args: Args, name: str, x: Tensor, *, bias: bool) -> Tensor:
    """A value for each feature of each head, through a narrow hidden layer."""
    token_width = x.shape[2]
    assert isinstance(token_width, int)
    width = _heads.head_width(args, token_width)
    rank = args.gate_rank or max(width, token_width // 16)
    hidden = silu(Linear(f"{name}_down", token_width, rank, bias=False)(x))
    return Linear(f"{name}_up", rank, args.heads * width, bias=bias)(hidden)


def _log_decay(args: Args, x: Tensor) -> Tensor:
    if args.decay_kind == "channel":
        logits = _low_rank(args, "alpha", x, bias=True)
        shape = [args.heads, logits.shape[2] // args.heads]
    else:
        logits = Linear("alpha_proj", x.shape[2], args.heads, bias=args.bias)(x)
        shape = [args.heads]
    speed = parameter("A_log", shape, init.uniform(a=-2.5, b=-0.5)).exp()
    return -speed.flatten() * tensor.softplus(logits)


def _cached(args: Args, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """Each head's memory, and the tokens that the convolutions still read."""
    batch, _, token_width = shapes["x"]
    width = _heads.head_width(args, token_width)
    per_sequence: int = args.heads * width * (width + 3 * max(args.conv_size - 1, 0))
    return batch * per_sequence


@declare(
    "gated_delta_attention",
    category="sequence",
    shape="x[B, T, D], mask?[B, T]:bool -> out[B, T, D]",
    shape_text="`heads` divides D unless `head_dim` is given.",
    args={
        **shared_args("heads", "head_dim"),
        "decay_kind": Arg(
            str,
            "channel",
            choices=("channel", "head"),
            help="Whether each feature of a key fades at its own pace, or each head.",
        ),
        "gate_rank": Arg(
            int, 0, min=0, help="Hidden width of the gates; 0 is `max(head width, D // 16)`."
        ),
        "conv_size": Arg(int, 4, min=0, max=16, help="Taps of the convolutions; 0 omits them."),
        "chunk_size": Arg(
            int,
            64,
            min=1,
            max=512,
            help="Tokens that PyTorch handles at once; no effect on the result.",
        ),
        "bias": Arg(bool, False, help="Give the layers named `*_proj` biases."),
        "eps": Arg(float, 1e-6, min=0, exclusive_min=True, help="The `eps` of every norm."),
    },
    positional=("heads",),
    relation=_relation,
    cache_elements=_cached,
    examples=[
        Example("gated_delta_attention(2)", ("B", "T", 8), note="For any length."),
        Example(
            'gated_delta_attention(tokens, 2, decay_kind="head", chunk_size=2, mask=real)',
            {"tokens": ("B", 5, 4), "real": ("B", 5)},
            note="Padding leaves the memory as it is.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def gated_delta_attention(args: Args, x: Tensor, mask: Tensor | None) -> Tensor:
    """Linear attention whose memory fades and corrects itself: causal, and linear in the length.

    `q_proj`, `k_proj` and `v_proj` are followed by the causal depthwise convolutions `conv_q`,
    `conv_k` and `conv_v` and silu, unless `conv_size` is 0. Each head's queries and keys are scaled
    to length 1. Its memory `S` starts at 0, and at each token:

    - Its rows fade by `exp(-exp(A_log) * softplus(l))`, where `l` is `alpha_proj(x)` for `head`,
      and `alpha_up(silu(alpha_down(x)))` for `channel`. `A_log` starts uniform in -2.5 to -0.5.
    - `S += sigmoid(b_proj(x)) * outer(k, v - k @ S)`
    - `o = q @ S`

    Each head's `o` gets an RMS norm with the gain `rms_norm_weight`, and is multiplied by
    `sigmoid(gate_up(silu(gate_down(x))))`. `o_proj` maps the joined heads back.

    `mask` is true at real tokens. Padding neither changes the memory nor lets it fade, and the
    convolutions read it as zeros, so padding at either end does not affect the real tokens.

    Gradients reach the input and all parameters. Training and eval are alike.
    """

    def real_only(tokens: Tensor) -> Tensor:
        return tokens if mask is None else where(mask.unsqueeze(2), tokens, 0)

    heads, width = args.heads, _heads.head_width(args, x.shape[2])
    inner = heads * width
    signals = {role: Linear(f"{role}_proj", x.shape[2], inner, bias=args.bias)(x) for role in "qkv"}
    for role, signal in signals.items():
        signals[role] = real_only(signal)
        if args.conv_size:
            signals[role] = silu(CausalConv(f"conv_{role}", inner, args.conv_size)(signals[role]))
    q, k, v = (split_heads(signal, heads) for signal in signals.values())
    q, k = (tensor.l2_normalize(each, axis=-1, eps=args.eps) for each in (q, k))
    rate = sigmoid(Linear("b_proj", x.shape[2], heads, bias=args.bias)(x))
    log_decay, rate = (split_heads(real_only(each), heads) for each in (_log_decay(args, x), rate))
    recalled = tensor.linear_attention(q, k, v, log_decay, rate, chunk=args.chunk_size)
    gate = sigmoid(_low_rank(args, "gate", x, bias=False))
    gain = parameter("rms_norm_weight", (heads, width), init.constant(1)).flatten()
    y = _heads.join_heads(tensor.rms_norm(recalled, eps=args.eps)) * gain * gate
    return Linear("o_proj", inner, x.shape[2], bias=args.bias)(y)
