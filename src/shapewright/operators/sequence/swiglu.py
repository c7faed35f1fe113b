"""The `swiglu` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.sequence import _tokenwise
from shapewright.tensor import Linear, Tensor, silu


@declare(
    "swiglu",
    category="sequence",
    shape=_tokenwise.SHAPE,
    shape_text=_tokenwise.SHAPE_TEXT,
    args={"hidden": _tokenwise.HIDDEN, "bias": Arg(bool, False, help="Give the layers biases.")},
    positional=("hidden",),
    relation=_tokenwise.relation,
    examples=[
        Example("swiglu(24)", ("B", "T", 8), note="The feed-forward layer of Llama."),
        Example("swiglu(5, bias=True)", ("B", 4), note="On vectors, with biases."),
    ],
)
def swiglu(args: Args, x: Tensor) -> Tensor:
    """A gated feed-forward layer, applied to each token.

    Computes `down(silu(gate(x)) * up(x))`, where `gate` and `up` map the last axis to `hidden`
    features and `down` maps them back. All three start as `linear` does.

    Gradients reach the input and all parameters. Training and eval are alike.
    """
    gate = Linear("gate", x.shape[-1], args.hidden, bias=args.bias)(x)
    up = Linear("up", x.shape[-1], args.hidden, bias=args.bias)(x)
    return Linear("down", args.hidden, x.shape[-1], bias=args.bias)(silu(gate) * up)
