"""The `select` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument
from shapewright.operators.shape._axes import remove_axis
from shapewright.operators.shape._positions import from_front, is_from_end, position_argument
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    extent = remove_axis(s)
    index = position_argument(s, "index")
    s.at_least(
        extent, -index if is_from_end(index) else index + 1, "the extent of the indexed axis"
    )


@declare(
    "select",
    category="shape",
    shape="x:any -> out:x",
    shape_text="`dim` is removed, and `index` lies within it.",
    args={
        "dim": axis_argument(help="The axis; -1 is the last. Not the batch."),
        "index": Arg(int, symbolic=True, help="The entry; -1 is the last."),
    },
    positional=("dim", "index"),
    relation=_relation,
    examples=[
        Example("linear(x[:, -1], 2)", ("B", "T", 4), note="A head on the last token."),
    ],
)
def select(args: Args, x: Tensor) -> Tensor:
    """Picks one entry of an axis, and removes the axis.

    A config may write it as `h[:, 0]` or `h[..., -1]`. The gradient of every other entry is 0.
    Training and eval are alike.
    """
    return x.slice(args.dim, from_front(args.index, x.shape[args.dim]), 1).squeeze(args.dim)
