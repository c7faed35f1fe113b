"""The `sinusoidal_embed` operator."""

import math

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import DType, Tensor, arange, computed_buffer, concat


def _use_dim(s: Shapes) -> None:
    if s.args.dim and s.peek(s["D_out"]) is None:
        s.equal(s["D_out"], s.args.dim, "the width of the result, which dim gives,")


def _relation(s: Shapes) -> None:
    is_flat = s.has_rank("x") and s.rank("x") == 1
    batch, values = (*s.axes("x"), 1) if is_flat else s.axes("x", 2)
    s.equal(batch, s["B"], "the batch")
    s.equal(values, s["D_in"], "axis 1 of x")
    s.last_resort(_use_dim)
    s.fixed(s["D_in"], "the number of values")
    s.divides(2, s["D_out"], "features")
    s.divides(2 * s.value(s["D_in"]), s["D_out"], "features, for a sine and cosine of each value,")


@declare(
    "sinusoidal_embed",
    category="sequence",
    shape="x -> out[B, D_out]",
    shape_text="`x` is `[B, D_in]`, or `[B]` for one value each. `2 * D_in` divides `D_out`.",
    args={
        "features": Arg(int, inferable=True, min=1, dim="D_out", help="Width of the result."),
        "dim": Arg(
            int, 0, min=0, since="0.10.0", help="If not 0, `features` where nothing else gives it."
        ),
        "max_period": Arg(
            float, 10000.0, min=1.0, exclusive_min=True, help="The lowest frequency's reciprocal."
        ),
    },
    positional=("features",),
    relation=_relation,
    examples=[
        Example("sinusoidal_embed(16)", ("B", 1), note="The time step of a diffusion model."),
        Example("sinusoidal_embed(max_period=100.0)", ("B", 2), ("B", 12), "Six features each."),
    ],
)
def sinusoidal_embed(args: Args, x: Tensor) -> Tensor:
    """Describes each input value by sines and cosines of geometrically spaced frequencies.

    The buffer `freqs` holds `m = features / (2 * D_in)` frequencies, from 1 down to
    `1 / max_period`. Each value `v` in turn gives `sin(v * freqs)` and then `cos(v * freqs)`.

    The gradient reaches only the input. Training and eval are alike.
    """
    x = x.unsqueeze(1) if x.rank == 1 else x
    count = args.features // (2 * x.shape[1])
    step = -math.log(args.max_period) / max(count - 1, 1)
    phases = x.unsqueeze(2) * computed_buffer("freqs", (arange(count, DType.F32) * step).exp())
    return concat([phases.sin(), phases.cos()], 2).flatten(1)
