"""The `hopfield` operator."""

import math

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.sequence import _tokenwise
from shapewright.tensor import Tensor, attention, init, layer_norm, parameter


@declare(
    "hopfield",
    category="memory",
    shape=_tokenwise.SHAPE,
    args={
        "patterns": Arg(int, min=1, max=_tokenwise.MAX_COUNT, help="Number of stored patterns."),
        "beta": Arg(
            float, 1.0, min=0, exclusive_min=True, help="Higher values favour the nearest pattern."
        ),
        "steps": Arg(int, 1, min=1, max=1024, help="How many times the retrieval is repeated."),
        "normalize": Arg(bool, True, help="Start from the layer norm of the input."),
    },
    positional=("patterns",),
    relation=_tokenwise.relation,
    examples=[
        Example("hopfield(16)", ("B", 8), note="A blend of sixteen learnt patterns."),
        Example("hopfield(5, beta=4.0, steps=3)", ("B", "T", 4), note="Sharper, for each token."),
    ],
)
def hopfield(args: Args, x: Tensor) -> Tensor:
    """A modern Hopfield memory: replaces each vector by a blend of the patterns that it resembles.

    Starting from `z = x`, or from its layer norm without gain or bias, each step computes
    `z = softmax(beta * z @ stored.T) @ stored`. `stored [patterns, D]` starts as normal draws with
    standard deviation `1/sqrt(D)`.

    Gradients reach the input and the patterns through all steps. Training and eval are alike.
    """
    width = x.shape[-1]
    assert isinstance(width, int)
    start = init.normal(std=1 / math.sqrt(width))
    stored = parameter("stored", (args.patterns, width), start)[None, None]
    state = (layer_norm(x, eps=1e-5) if args.normalize else x).flatten(0, -2)[None, None]
    for _ in range(args.steps):
        state = attention(state, stored, stored, scale=args.beta)
    return state.reshape(x.shape)
