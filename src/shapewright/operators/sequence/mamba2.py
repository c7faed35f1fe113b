"""The `mamba2` operator."""

from collections.abc import Mapping

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence._filtering import CausalConv
from shapewright.operators.sequence._heads import join_heads, split_heads
from shapewright.tensor import (
    Linear,
    RMSNorm,
    Tensor,
    init,
    linear_attention,
    parameter,
    silu,
    softplus,
)


def _relation(s: Shapes) -> None:
    s.equal(s["expand"] * s["D"], s["heads"] * s["head_dim"], "expand times the width")


def _cached(args: Args, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """Each head's state, and the tokens that the convolution still reads."""
    recent = (args.d_conv - 1) * (args.head_dim + 2 * args.d_state)
    per_sequence: int = args.heads * (args.head_dim * args.d_state + recent)
    return shapes["x"][0] * per_sequence


@declare(
    "mamba2",
    identity="ssd",
    category="sequence",
    shape="x[B, T, D] -> out[B, T, D]",
    shape_text="`expand * D = heads * head_dim`.",
    args={
        "d_model": Arg(int, inferable=True, min=1, dim="D", help="Width of the tokens."),
        "d_state": Arg(int, 64, min=1, help="Size of the state of each feature."),
        "d_conv": Arg(int, 4, min=1, help="Taps of the causal convolution."),
        "expand": Arg(int, 2, min=1, help="How many times wider the heads are than the tokens."),
        "heads": Arg(int, 8, min=1, help="Number of heads."),
        "head_dim": Arg(int, 64, min=1, help="Width of a head."),
        "chunk_size": Arg(
            int, 64, min=1, help="Tokens that PyTorch handles at once; no effect on the result."
        ),
        "bias": Arg(bool, False, help="Give the two projections biases."),
        "conv_bias": Arg(bool, True, help="Give the convolution a bias."),
    },
    positional=("d_model",),
    relation=_relation,
    cache_elements=_cached,
    examples=[
        Example("mamba2(heads=2, head_dim=4, d_state=3)", ("B", "T", 4), note="For any length."),
        Example(
            "add(x, mamba2(rms_norm(x), heads=1, head_dim=6, expand=1, d_state=2, chunk_size=2))",
            ("B", 5, 6),
            note="A residual block.",
        ),
    ],
)
def mamba2(args: Args, x: Tensor) -> Tensor:
    """A selective state-space layer: causal, and linear in the number of tokens.

    `in_proj` gives each token a gate `z`, and each head values `u`, vectors `b` and `c` of size
    `d_state`, and a step `δ`. `u`, `b` and `c` pass through the causal depthwise convolution
    `conv1d` and silu. Each head's state starts at 0, and at each token:

    - `S = exp(-exp(A_log) * softplus(δ + dt_bias)) * S + outer(u, b)`
    - `y = S @ c + D * u`

    The result is `out_proj(norm(y) * silu(z))`, where `norm` is an RMS norm over all heads.
    `A_log` starts uniform in 0 to 3, `dt_bias` at 0 and `D` at 1.

    This is HNDL's layer. In the published Mamba-2, the step also multiplies `u`, heads share `b`
    and `c`, and the gate precedes the norm.

    Gradients reach the input and all parameters. Training and eval are alike.
    """
    heads, inner, states = args.heads, args.heads * args.head_dim, args.heads * args.d_state
    filtered = inner + 2 * states
    projected = Linear("in_proj", args.d_model, inner + filtered + heads, bias=args.bias)(x)
    gate, signals, step = projected.split([inner, filtered, heads], 2)
    signals = silu(CausalConv("conv1d", filtered, args.d_conv, bias=args.conv_bias)(signals))
    u, b, c = (split_heads(each, heads) for each in signals.split([inner, states, states], 2))
    speed = parameter("A_log", (heads,), init.uniform(a=0, b=3)).exp()
    step = softplus(step + parameter("dt_bias", (heads,), init.constant(0)))
    recalled = linear_attention(c, b, u, split_heads(-speed * step, heads), chunk=args.chunk_size)
    y = join_heads(recalled + u * parameter("D", (heads,), init.constant(1))[:, None, None])
    y = RMSNorm("norm", inner, eps=1e-5)(y) * silu(gate)
    return Linear("out_proj", inner, args.d_model, bias=args.bias)(y)
