"""The `chunk` operator."""

from shapewright.dims import divide_exactly
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.operators.shape._axes import replaced
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    rank, count = s.rank("x", *s.outputs), s["chunks"]
    axis = axis_index(s, "dim", rank, batch=True)
    x = s.axes("x", rank)
    part = replaced(x, axis, s.divides(count, x[axis], f"axis {axis}"))
    for port in s.outputs:
        s.set(port, part)
    if axis == 0 and divide_exactly(batch := s.value(x[0]), count) is None:
        s.fail(
            "E_CONSTRAINT",
            f"a batch of {batch} cannot be cut into {count} equal parts",
            fix="chunk(dim=0) undoes concat(axis=0); dim=1 cuts the features",
        )


@declare(
    "chunk",
    category="shape",
    shape="x -> out*",
    shape_text="`chunks` divides the extent on `dim`. On axis 0 it divides the multiple of the "
    "batch: `2*B` can be halved, and `B` cannot.",
    args={
        "chunks": Arg(int, min=1, max=32, help="Number of parts."),
        "dim": axis_argument(1, help="The axis to cut; -1 is the last."),
    },
    positional=("chunks",),
    outputs_from="chunks",
    relation=_relation,
    examples=[
        Example(
            "linear()\nvalue, gate = chunk(2)\nvalue * sigmoid(gate)",
            ("B", 4),
            ("B", 3),
            "A gated linear unit; the doubled width is solved.",
        ),
        Example(
            "linear(concat(a, b, axis=0), 3)\np, q = chunk(2, dim=0)\np - q",
            {"a": ("B", 4), "b": ("B", 4)},
            note="One layer for two inputs.",
        ),
    ],
)
def chunk(args: Args, x: Tensor) -> list[Tensor]:
    """Cuts one axis into equal parts.

    The result is a tuple, even of one part. The input's gradient joins those of the parts. Training
    and eval are alike.
    """
    return x.chunk(args.chunks, args.dim)
