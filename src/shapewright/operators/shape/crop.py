"""The `crop` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.shape._axes import margins, margins_by_axis
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    rank = s.rank("x", "out")
    pairs, x = margins(s, "amounts", rank), s.axes("x", rank)
    for axis, amounts in pairs.items():
        s.at_least(x[axis], sum(amounts) + 1, f"axis {axis}, of which a cell must be left,")
    s.set("out", [size - sum(pairs.get(axis, ())) for axis, size in enumerate(x)])


@declare(
    "crop",
    category="shape",
    shape="x:any -> out:x",
    shape_text="Each cropped axis shrinks by the sum of its pair, and keeps at least one cell.",
    args={
        "amounts": Arg(
            "ints",
            (),
            min=0,
            symbolic=True,
            help="(before, after) pairs; the first is for the last axis.",
        )
    },
    positional_rest="amounts",
    relation=_relation,
    examples=[
        Example(
            "conv(2, kernel_size=3) + crop(x, 1, 1, 1, 1)",
            ("B", 2, 6, 6),
            note="A skip connection around a convolution without padding.",
        ),
        Example("crop(0, ...)", ("B", 2, 9), ("B", 2, 6), "The amount is solved."),
    ],
)
def crop(args: Args, x: Tensor) -> Tensor:
    """Removes cells before and after the last axes.

    It undoes a `pad` of the same amounts. The gradient of a removed cell is 0. Training and eval
    are alike.
    """
    for axis, (before, after) in margins_by_axis(args.amounts, x.rank).items():
        x = x.slice(axis, before, x.shape[axis] - before - after)
    return x
