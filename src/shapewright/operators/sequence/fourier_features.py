"""The `fourier_features` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.operators.sequence._tokenwise import MAX_COUNT
from shapewright.tensor import Tensor, buffer, concat, init, linear


@declare(
    "fourier_features",
    category="sequence",
    shape="x[B, ..., D] -> out[B, ..., 2*F]",
    args={
        "num_frequencies": Arg(
            int, min=1, max=MAX_COUNT // 2, dim="F", help="Half the width of the result."
        ),
        "scale": Arg(
            float, 8.0, min=0, exclusive_min=True, help="Standard deviation of the frequencies."
        ),
    },
    positional=("num_frequencies",),
    relation=lambda s: s.fixed(s["D"], "the width"),
    examples=[
        Example("fourier_features(8)", ("B", 2), note="Sixteen features of a point in the plane."),
        Example("fourier_features(3, scale=0.5)", ("B", "T", 3), note="Low frequencies only."),
    ],
)
def fourier_features(args: Args, x: Tensor) -> Tensor:
    """Sines and cosines of random projections of the last axis.

    With `p = x @ frequencies.T`, the result is all of `sin(p)` and then all of `cos(p)`. There is
    no factor of 2π. `frequencies [F, D]` is a buffer of normal draws: it is saved, but not trained.

    The gradient reaches only the input. Training and eval are alike.
    """
    shape = (args.num_frequencies, x.shape[-1])
    phases = linear(x, buffer("frequencies", shape, init.normal(std=args.scale)))
    return concat([phases.sin(), phases.cos()], -1)
