"""The `constant` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.arithmetic._sources import shaped_by_argument
from shapewright.operators.binding import EXPLICIT
from shapewright.tensor import Tensor

MOST_EXTENTS = 3


def _relation(s: Shapes) -> None:
    # A saved plan may hold a fourth extent that was solved for.
    if len(s["shape"]) > MOST_EXTENTS and s.call.given.get("shape") == EXPLICIT:
        s.fail(
            "E_ARGUMENT",
            f"constant takes at most {MOST_EXTENTS} extents",
            fix="leave the shape out, and it is solved for",
        )
    shaped_by_argument(s)


@declare(
    "constant",
    category="arithmetic",
    shape="x[B, ...]:any -> out",
    shape_text="The result is `[B, *shape]`. An empty `shape` is solved from its readers.",
    args={
        "shape": Arg("ints", (), min=1, symbolic=True, help="Up to three extents after the batch."),
        "value": Arg(float, 0.0, help="What every element holds."),
    },
    positional_rest="shape",
    relation=_relation,
    examples=[
        Example(
            "concat(x, constant(1, value=1.0))", ("B", 4), note="Appends a one to each sample."
        ),
        Example(
            "sub(constant(value=1.0), x)",
            ("B", "T", 3),
            note="The shape is solved from the difference.",
        ),
    ],
)
def constant(args: Args, x: Tensor) -> Tensor:
    """A tensor filled with one value.

    The input, of any dtype, only supplies the batch and the device, and receives no gradient. The
    result has the plan's dtype. Training and eval are alike.
    """
    return tensor.full((x.shape[0], *args.shape), args.value)
