"""The `reshape` operator."""

from math import prod

from shapewright.operators import RANKS, Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor

LONGEST_PREFIX = 2


def _check(args: Args) -> str | None:
    if len(args.shape) >= RANKS[-1]:
        return f"reshape takes at most {RANKS[-1] - 1} extents, as the batch is not among them"
    if 0 in args.shape or args.shape.count(-1) > 1:
        return "the extents of reshape are positive, except that one may be -1"
    return None


def _relation(s: Shapes) -> None:
    given = s["shape"]
    is_whole = -1 in given or len(given) > LONGEST_PREFIX
    batch, *extents = s.axes("out", len(given) + 1 if is_whole else None)
    if len(given) > len(extents):
        s.fail("E_RESHAPE", f"{len(given)} extents do not fit a result of rank {len(extents) + 1}")
    for k, extent in enumerate(given):
        if extent != -1:
            s.equal(extents[k], extent, f"axis {k + 1} of the result", "E_RESHAPE")
    s.record("shape", tuple(extents))
    x = s.axes("x")
    s.equal(x[0], batch, "the batch")
    s.equal(prod(x[1:]), prod(extents), "the number of elements in a sample", "E_RESHAPE")


@declare(
    "reshape",
    category="shape",
    shape="x -> out",
    shape_text="The batch and the number of elements are kept. With a -1, or with three or more "
    "extents, `shape` is the whole result. Fewer are only its first extents: the rank must then "
    "follow from what reads the result.",
    args={
        "shape": Arg(
            "ints", (), min=-1, symbolic=True, help="Extents after the batch; one may be -1."
        )
    },
    positional_rest="shape",
    check=_check,
    relation=_relation,
    examples=[
        Example("reshape(-1, 4)", ("B", 12), note="Three tokens of width 4."),
        Example(
            'linear()\nreshape(4)\nconv(2, policy="same3")',
            ("B", 5),
            ("B", 2, 3, 3),
            "Four channels; the height, the width and the linear layer are solved.",
        ),
    ],
)
def reshape(args: Args, x: Tensor) -> Tensor:
    """Regroups the elements of each sample into another shape.

    Elements keep their row-major order, and the gradient is put back into the input's shape. The
    plan stores the complete shape. Training and eval are alike.
    """
    return x.reshape(x.shape[0], *args.shape)
