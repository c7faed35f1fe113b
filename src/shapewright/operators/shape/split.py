"""The `split` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.operators.shape._axes import replaced
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    rank = s.rank("x", "first", "rest")
    axis = axis_index(s, "dim", rank)
    x, size = s.axes("x", rank), s["size"]
    s.at_least(x[axis], size + 1, f"axis {axis}, which must leave a rest,")
    s.set("first", replaced(x, axis, size))
    s.set("rest", replaced(x, axis, x[axis] - size))


@declare(
    "split",
    category="shape",
    shape="x -> first, rest",
    shape_text="The parts add up to the input on `dim`, and neither is empty.",
    args={
        "size": Arg(int, inferable=True, min=1, symbolic=True, help="The extent of `first`."),
        "dim": axis_argument(1, help="The axis to cut; -1 is the last. Not the batch."),
    },
    positional=("size",),
    relation=_relation,
    examples=[
        Example(
            "kept, changed = split(2)\nconcat(kept, changed + linear(kept))",
            ("B", 6),
            note="An additive coupling layer.",
        ),
    ],
)
def split(args: Args, x: Tensor) -> list[Tensor]:
    """Cuts one axis into two parts.

    `first` takes `size` entries and `rest` takes the others. The input's gradient joins those of
    the parts. Training and eval are alike.
    """
    return x.split([args.size, x.shape[args.dim] - args.size], args.dim)
