"""The `unsqueeze` operator."""

from shapewright.operators import Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.rank("x", "out")
    rank = s.rank("x") if s.has_rank("x") else s.rank("out") - 1
    axis = axis_index(s, "dim", rank + 1, batch=True)
    x = s.axes("x", rank)
    s.set("out", (*x[:axis], 1, *x[axis:]))


@declare(
    "unsqueeze",
    category="shape",
    shape="x:any -> out:x",
    shape_text="The result has one more axis, of extent 1.",
    args={"dim": axis_argument(help="Where the new axis is in the result; -1 is the last.")},
    positional=("dim",),
    relation=_relation,
    examples=[
        Example(
            "image + linear(style)[:, :, None, None]",
            {"image": ("B", 3, 4, 4), "style": ("B", 5)},
            note="Adds a value to each channel.",
        ),
    ],
)
def unsqueeze(args: Args, x: Tensor) -> Tensor:
    """Adds an axis of extent 1.

    A config may write it as `h[:, None]`. The gradient passes unchanged. Training and eval are
    alike.
    """
    return x.unsqueeze(args.dim)
