"""What the attentions share: arguments, shape rules, and the division into heads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from shapewright import tensor
from shapewright.dims import Size
from shapewright.operators import Arg, Args, Shapes
from shapewright.operators.sequence._rotary import THETA
from shapewright.tensor import Linear, RMSNorm, Tensor

_ARGS = {
    "heads": Arg(int, min=1, help="Number of heads."),
    "head_dim": Arg(int, 0, min=0, help="Width of a head; 0 divides the width among the heads."),
    "kv_heads": Arg(
        int, 0, min=0, help="Key and value heads, each shared by adjacent queries; 0 is `heads`."
    ),
    "causal": Arg(bool, False, help="A token sees only itself and earlier tokens."),
    "window_size": Arg(
        int, 0, min=0, help="A token sees only tokens nearer than this; 0 sets no limit."
    ),
    "dropout": Arg(
        float, 0.0, min=0, max=1, exclusive_max=True, help="Dropout on the attention weights."
    ),
    "bias": Arg(bool, True, help="Give the projections biases."),
    "qkv_bias": Arg(bool, True, help="False leaves the query, key and value biases out."),
    "out_bias": Arg(bool, True, help="False leaves the output projection's bias out."),
    "qk_norm": Arg(
        str,
        "none",
        choices=("none", "rms_norm", "l2_norm"),
        help="The norm of each head's queries and keys.",
    ),
    "eps": Arg(float, 1e-6, min=0, exclusive_min=True, help="Keeps `qk_norm` from dividing by 0."),
    "logit_softcap": Arg(
        float, 0.0, min=0.0, help="Squash the scores into `±logit_softcap`; 0 leaves them."
    ),
    "rope": Arg(bool, False, help="Rotate queries and keys by their positions, as `rope` does."),
    "rope_theta": THETA,
}


def shared_args(*names: str, since: str | None = None) -> dict[str, Arg]:
    """The arguments of these names, which mean the same in every attention."""
    return {name: replace(_ARGS[name], since=since) for name in names}


def constrain_heads(s: Shapes, width: Size, head_dim: str = "head_dim") -> Size:
    """The width of a head: the argument `head_dim`, or else `width` divided among the heads."""
    s.fixed(width, "the width")
    given: int = s.argument(head_dim)
    return given or s.divides(s["heads"], width, "the width, which the heads share,")


def constrain_groups(s: Shapes) -> None:
    if s.args.kv_heads:
        s.divides(s.args.kv_heads, s["heads"], "heads, for kv_heads,")


def head_width(args: Args, token_width: Size) -> int:
    width: int = args.head_dim or token_width // args.heads
    return width


def cached_keys_and_values(args: Args, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The elements that decoding keeps, for the tokens of `context` if there is one."""
    batch, length, _ = shapes.get("context", shapes["x"])
    width: int = (args.kv_heads or args.heads) * head_width(args, shapes["x"][2])
    return 2 * batch * length * width


def split_heads(x: Tensor, count: int) -> Tensor:
    """`[B, T, count * h]` as `[B, count, T, h]`."""
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    return x.transpose(1, 2).flatten(2)


def key_mask(mask: Tensor | None) -> Tensor | None:
    """A padding mask `[B, S]`, for every head and query."""
    return None if mask is None else mask[:, None, None]


def head_norm(args: Args, path: str, width: int) -> Callable[[Tensor], Tensor]:
    """The norm that `qk_norm` names."""
    if args.qk_norm == "rms_norm":
        return RMSNorm(path, width, eps=args.eps)
    if args.qk_norm == "l2_norm":
        return lambda x: tensor.l2_normalize(x, axis=-1, eps=args.eps)
    return lambda x: x


class Projections:
    """The state of `attention` and `cross_attention`, and the steps before and after mixing."""

    def __init__(self, args: Args, x: Tensor, context: Tensor, *, equalized: bool = False) -> None:
        def project(path: str, source: Size, target: Size, bias: bool) -> Linear:
            return Linear(path, source, target, bias=args.bias and bias, equalized=equalized)

        width, groups = head_width(args, x.shape[2]), args.kv_heads or args.heads
        to_q = project("q_proj", x.shape[2], args.heads * width, args.qkv_bias)
        to_k = project("k_proj", context.shape[2], groups * width, args.qkv_bias)
        to_v = project("v_proj", context.shape[2], groups * width, args.qkv_bias)
        self._to_out = project("o_proj", args.heads * width, x.shape[2], args.out_bias)
        self.q = head_norm(args, "q_norm", width)(split_heads(to_q(x), args.heads))
        self.k = head_norm(args, "k_norm", width)(split_heads(to_k(context), groups))
        self.v = split_heads(to_v(context), groups)
        self.scale = 1 / math.sqrt(width)

    def output(self, heads: Tensor) -> Tensor:
        return self._to_out(join_heads(heads))
