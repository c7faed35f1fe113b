"""The `linear` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import Linear, Tensor


def _check(args: Args) -> str | None:
    if args.equalized and args.spectral_norm:
        return "equalized and spectral_norm both rescale the weight, so choose one"
    return None


@declare(
    "linear",
    category="core",
    shape="x[B, ..., D_in] -> out[B, ..., D_out]",
    args={
        "out_features": Arg(int, inferable=True, min=1, dim="D_out", help="Width of the result."),
        "in_features": Arg(int, inferable=True, min=1, dim="D_in", help="Width of the input."),
        "bias": Arg(bool, True, help="Add a learnt vector."),
        "spectral_norm": Arg(bool, False, help="Divide the weight by its largest singular value."),
        "equalized": Arg(
            bool,
            False,
            since="0.7.0",
            help="Store a unit-variance weight and scale it at each use.",
        ),
    },
    positional=("out_features",),
    check=_check,
    examples=[
        Example("linear(8)\nrelu()\nlinear()", ("B", 16), ("B", 10), "The last width is solved."),
        Example("linear(6, bias=False)", ("B", "T", 4), note="Each token is mapped on its own."),
        Example("linear(1, spectral_norm=True)", ("B", 8), note="The head of a critic."),
        Example("linear(4, equalized=True)", ("B", 8), note="An equalised learning rate."),
    ],
)
def linear(args: Args, x: Tensor) -> Tensor:
    """A learnt affine map of the last axis.

    Computes `x @ weight.T + bias`, with `weight [out_features, in_features]` and
    `bias [out_features]`. Both start uniform within `±1/sqrt(in_features)`. Gradients reach the
    input, the weight and the bias.

    With `equalized`, the weight starts as standard normal draws and the bias as zeros, and the
    weight is multiplied by `1/sqrt(in_features)` at each use.

    With `spectral_norm`, the parameter is `parametrizations.weight.original`, and two buffers hold
    estimates of its leading singular vectors. Each call in training refines them by one step; in
    eval they are used as stored. Otherwise training and eval are alike.
    """
    return Linear(
        "",
        args.in_features,
        args.out_features,
        bias=args.bias,
        equalized=args.equalized,
        spectral_norm=args.spectral_norm,
    )(x)
