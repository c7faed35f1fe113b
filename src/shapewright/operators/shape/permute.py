"""The `permute` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _from_front(dims: tuple[int, ...]) -> list[int]:
    return [axis + len(dims) + 1 if axis < 0 else axis for axis in dims]


def _check(args: Args) -> str | None:
    if not args.dims or sorted(_from_front(args.dims)) != list(range(1, len(args.dims) + 1)):
        return f"permute lists each axis after the batch once, from 1 on, not {list(args.dims)}"
    return None


def _relation(s: Shapes) -> None:
    order = (0, *s.args.dims)
    if (s.has_rank("x") or s.has_rank("out")) and (rank := s.rank("x", "out")) != len(order):
        s.fail(
            "E_ARGUMENT",
            f"at rank {rank} permute lists the axes 1 to {rank - 1}, not {list(order[1:])}",
        )
    x = s.axes("x", len(order))
    s.set("out", [x[axis] for axis in order])


@declare(
    "permute",
    category="shape",
    shape="x -> out",
    shape_text="The rank is one more than the length of `dims`.",
    args={
        "dims": Arg(
            "ints",
            (),
            synonyms=("axes",),
            help="The axes 1, 2, ... in their new order; -1 is the last.",
        )
    },
    positional_rest="dims",
    check=_check,
    relation=_relation,
    examples=[
        Example("permute(3, 1, 2)", ("B", 4, 5, 3), note="From channels last to channels first."),
    ],
)
def permute(args: Args, x: Tensor) -> Tensor:
    """Reorders the axes after the batch.

    Axis `i` of the result is axis `dims[i - 1]` of the input. The gradient is put back into the
    input's order. Training and eval are alike.
    """
    return x.permute(0, *args.dims)
