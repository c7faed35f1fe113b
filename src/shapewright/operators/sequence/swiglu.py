"""The `swiglu` operator."""

from dataclasses import replace

from shapewright.operators import OURS, Arg, Args, Example, declare
from shapewright.operators.sequence import _tokenwise
from shapewright.tensor import ACTIVATIONS, Linear, Tensor


@declare(
    "swiglu",
    category="sequence",
    shape=_tokenwise.SHAPE,
    args={
        "hidden": _tokenwise.HIDDEN,
        "bias": Arg(bool, False, help="Give the layers biases."),
        "gating": replace(
            _tokenwise.ACTIVATION, default="silu", since=OURS, help="The gate's non-linearity."
        ),
    },
    positional=("hidden",),
    relation=_tokenwise.relation,
    examples=[
        Example("swiglu(24)", ("B", "T", 8), note="The feed-forward layer of Llama."),
        Example("swiglu(5, bias=True)", ("B", 4), note="On vectors, with biases."),
    ],
)
def swiglu(args: Args, x: Tensor) -> Tensor:
    """A gated feed-forward layer, applied to each token.

    Computes `down(gating(gate(x)) * up(x))`, where `gate` and `up` map the last axis to
    `hidden` features and `down` maps them back. All three start as `linear` does. With a GELU it
    is known as GEGLU.

    Gradients reach the input and all parameters. Training and eval are alike.
    """
    gate = Linear("gate", x.shape[-1], args.hidden, bias=args.bias)(x)
    up = Linear("up", x.shape[-1], args.hidden, bias=args.bias)(x)
    gated = ACTIVATIONS[args.gating](gate) * up
    return Linear("down", args.hidden, x.shape[-1], bias=args.bias)(gated)
