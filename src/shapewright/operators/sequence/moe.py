"""The `moe` operator."""

from dataclasses import replace
from fractions import Fraction

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _tokenwise
from shapewright.operators.sequence._parts import bound
from shapewright.operators.sequence.feed_forward import feed_forward
from shapewright.operators.sequence.swiglu import swiglu
from shapewright.tensor import (
    Linear,
    Tensor,
    maximum,
    run_experts,
    sigmoid,
    softmax,
    take_along,
    top_k,
)


def _positional(count: int) -> tuple[str, ...]:
    return ("experts", "hidden") if count <= 2 else ("experts", "top_k", "hidden")


def _check(args: Args) -> str | None:
    if args.top_k > args.experts:
        return f"top_k is {args.top_k}, but there are only {args.experts} experts to choose from"
    return None


def _relation(s: Shapes) -> None:
    s.at_most(s["top_k"], s["experts"], "top_k", "E_ARGUMENT")
    _tokenwise.relation(s)


def _active_fraction(args: Args, path: str) -> Fraction:
    return Fraction(args.top_k, args.experts) if path.startswith("experts.") else Fraction(1)


def _weights(scoring: str, logits: Tensor) -> Tensor:
    if scoring == "softmax":
        return softmax(logits, axis=-1)
    scores = sigmoid(logits)
    return scores / maximum(scores.sum(-1, keepdim=True), 1e-4)


@declare(
    "moe",
    category="sequence",
    shape=_tokenwise.SHAPE,
    args={
        "experts": Arg(int, min=1, max=_tokenwise.MAX_COUNT, help="Number of experts."),
        "hidden": replace(_tokenwise.HIDDEN, help="Width of each expert's hidden layer."),
        "top_k": Arg(int, 2, min=1, help="How many experts each token uses."),
        "activation": _tokenwise.ACTIVATION,
        "expert_kind": Arg(
            str,
            "mlp",
            choices=("mlp", "swiglu"),
            since="0.9.0",
            help="Whether an expert is a `feed_forward`, or a `swiglu`, which has no `activation`.",
        ),
        "bias": Arg(bool, True, since="0.9.0", help="Give the experts biases."),
        "scoring": Arg(
            str,
            "softmax",
            choices=("softmax", "sigmoid"),
            since="0.9.0",
            help="How the chosen logits become weights.",
        ),
        "routed_scaling_factor": Arg(
            float, 1.0, min=0.0, exclusive_min=True, since="0.10.0", help="Multiplies the result."
        ),
    },
    positional=_positional,
    check=_check,
    relation=_relation,
    active_share=_active_fraction,
    examples=[
        Example("moe(4, 6)", ("B", "T", 8), note="Each token uses two of four experts."),
        Example(
            'moe(3, 1, 5, expert_kind="swiglu", scoring="sigmoid", bias=False)',
            ("B", 4),
            note="With three positional values, the middle one is `top_k`.",
        ),
    ],
)
def moe(args: Args, x: Tensor) -> Tensor:
    """A mixture of experts: each token runs the few feed-forward layers that a router picks for it.

    `router`, a `linear` without bias, gives a logit for each expert, and the `top_k` greatest are
    chosen. Their weights are a softmax over just those logits, or their sigmoids divided by
    `max(sum, 1e-4)`. The result is the weighted sum of the chosen experts' results, times
    `routed_scaling_factor`. Expert `i` has its state under `experts.i`.

    Only the chosen experts are computed. There is no capacity limit, and no auxiliary loss.
    Among equal logits native code takes the first experts, while PyTorch's choice is unspecified.
    `moe(experts, hidden)` and `moe(experts, top_k, hidden)` are the two positional forms.

    Gradients reach the chosen experts, and the router through their weights. Training and eval are
    alike.
    """
    tokens = x.flatten(0, -2)
    logits = Linear("router", x.shape[-1], args.experts, bias=False)(tokens)
    chosen = top_k(logits, k=args.top_k)
    weights = _weights(args.scoring, take_along(logits, chosen, axis=-1))
    if args.routed_scaling_factor != 1:
        weights *= args.routed_scaling_factor
    expert = bound(swiglu if args.expert_kind == "swiglu" else feed_forward, args)
    results = run_experts("experts", args.experts, expert, tokens, chosen)
    return (weights.unsqueeze(1) @ results).reshape(x.shape)
