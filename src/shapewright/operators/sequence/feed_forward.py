"""The `feed_forward` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.sequence import _tokenwise
from shapewright.tensor import ACTIVATIONS, Dropout, Linear, Tensor


@declare(
    "feed_forward",
    category="sequence",
    shape=_tokenwise.SHAPE,
    args={
        "hidden": _tokenwise.HIDDEN,
        "activation": _tokenwise.ACTIVATION,
        "dropout": Arg(
            float, 0.0, min=0, max=1, exclusive_max=True, help="Dropout on the hidden layer."
        ),
        "bias": Arg(bool, True, help="Give both projections biases."),
        "equalized": Arg(bool, False, since="0.7.0", help="Equalise each projection, as `linear`."),
    },
    positional=("hidden",),
    relation=_tokenwise.relation,
    examples=[
        Example("feed_forward(32)", ("B", "T", 8), note="The usual fourfold expansion."),
        Example(
            'add(x, feed_forward(layer_norm(x), 12, activation="relu", dropout=0.1))',
            ("B", 6),
            note="A residual block.",
        ),
    ],
)
def feed_forward(args: Args, x: Tensor) -> Tensor:
    """The two-layer perceptron of a transformer, applied to each token.

    Computes `down(dropout(activation(up(x))))`, where `up` maps the last axis to `hidden` features
    and `down` maps them back. Both start as `linear` does.

    Gradients reach the input and all parameters. `dropout` acts only in training.
    """
    options = {"bias": args.bias, "equalized": args.equalized}
    hidden = ACTIVATIONS[args.activation](Linear("up", x.shape[-1], args.hidden, **options)(x))
    if args.dropout:
        hidden = Dropout("dropout", args.dropout)(hidden)
    return Linear("down", args.hidden, x.shape[-1], **options)(hidden)
