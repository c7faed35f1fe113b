"""What the attentions share: arguments, shape rules, and the division into heads."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

from shapewright import tensor
from shapewright.dims import Size
from shapewright.operators import Arg, Args, Shapes
from shapewright.operators.binding import EXPLICIT
from shapewright.operators.sequence._rotary import THETA
from shapewright.tensor import LayerNorm, Linear, RMSNorm, Tensor

_AS_FLAGGED = "auto"
_PROJECTIONS = "qkvo"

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
    "biases": Arg(
        str,
        _AS_FLAGGED,
        help='Which projections have a bias, as letters of "qkvo", whatever `bias` says.',
    ),
    "scale": Arg(float, 0.0, min=0.0, help="Multiplies the scores; 0 is `1 / sqrt(h)`."),
    "qk_norm": Arg(
        str,
        "none",
        choices=("none", "rms_norm", "l2_norm", "layer_norm"),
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


def constrain_score_bias(s: Shapes, keys: Size) -> None:
    if "score_bias" not in s.inputs:
        return
    batch, heads, *pairs = s.axes("score_bias", 4)
    s.equal(batch, s["B"], "the batch")
    s.equal(pairs[0], s["T"], "the number of queries in score_bias")
    s.equal(pairs[1], keys, "the number of keys in score_bias")
    s.separately(_constrain_bias_heads, heads)


def _constrain_bias_heads(s: Shapes, heads: Size) -> None:
    if s.value(heads) != 1:
        s.equal(heads, s["heads"], "the number of heads in score_bias, unless it is 1,")


def biases_fault(args: Args) -> str | None:
    if args.biases == _AS_FLAGGED:
        return None
    if sorted(args.biases) != sorted(set(args.biases) & set(_PROJECTIONS)):
        return f'biases must be distinct letters of "{_PROJECTIONS}", not "{args.biases:.20}"'
    if not (args.qkv_bias and args.out_bias):
        return "biases names every projection that has one, so leave qkv_bias and out_bias out"
    return None


def warn_of_overruled_biases(s: Shapes) -> None:
    """Stored weights have no such bias, so the pair must keep its meaning."""
    if s["bias"] or s["biases"] != _AS_FLAGGED:
        return
    for name, letters in ("qkv_bias", "qkv"), ("out_bias", "o"):
        if s[name] and s.call.given.get(name) == EXPLICIT:
            message = f'{name}=True has no effect with bias=False; write biases="{letters}"'
            warnings.warn(f"{s.call.operator.alias}: {message}", stacklevel=1)


def _has_bias(args: Args, letter: str) -> bool:
    if args.biases != _AS_FLAGGED:
        return letter in args.biases
    return bool(args.bias and (args.out_bias if letter == "o" else args.qkv_bias))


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
    if args.qk_norm == "layer_norm":
        return LayerNorm(path, width, eps=args.eps)
    if args.qk_norm == "l2_norm":
        return lambda x: tensor.l2_normalize(x, axis=-1, eps=args.eps)
    return lambda x: x


class Projections:
    """The state of `attention` and `cross_attention`, and the steps before and after mixing."""

    def __init__(self, args: Args, x: Tensor, context: Tensor, *, equalized: bool = False) -> None:
        def project(letter: str, source: Size, target: Size) -> Linear:
            bias = _has_bias(args, letter)
            return Linear(f"{letter}_proj", source, target, bias=bias, equalized=equalized)

        width, groups = head_width(args, x.shape[2]), args.kv_heads or args.heads
        to_q = project("q", x.shape[2], args.heads * width)
        to_k = project("k", context.shape[2], groups * width)
        to_v = project("v", context.shape[2], groups * width)
        self._to_out = project("o", args.heads * width, x.shape[2])
        self.q = head_norm(args, "q_norm", width)(split_heads(to_q(x), args.heads))
        self.k = head_norm(args, "k_norm", width)(split_heads(to_k(context), groups))
        self.v = split_heads(to_v(context), groups)
        self.scale = args.scale or 1 / math.sqrt(width)

    def output(self, heads: Tensor) -> Tensor:
        return self._to_out(join_heads(heads))
