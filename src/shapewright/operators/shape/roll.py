"""The `roll` operator."""

from shapewright import tensor
from shapewright.dims import Size
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import counted_axis
from shapewright.tensor import Tensor


def _check(args: Args) -> str | None:
    if not args.dims or len(args.shifts) != len(args.dims):
        return f"roll takes one shift for each axis, not {list(args.shifts)} for {list(args.dims)}"
    return None


def _exceeds_if_varying(s: Shapes, extent: Size, shift: int, axis: int) -> None:
    if not isinstance(s.value(extent), int):
        s.at_least(extent, abs(shift) + 1, f"axis {axis}, which is rolled by {shift},")


def _relation(s: Shapes) -> None:
    x = s.axes("x")
    for shift, given in zip(s.args.shifts, s.args.dims, strict=False):
        axis = counted_axis(s, "dims", given, len(x), batch=True)
        s.separately(_exceeds_if_varying, x[axis], shift, axis)


@declare(
    "roll",
    category="shape",
    shape="x[B, ...]:any -> out[B, ...]:x",
    shape_text="An axis that varies at run time must be longer than its shift.",
    args={
        "shifts": Arg(
            "ints", one_or_more=True, synonyms=("shift",), help="How far, for one axis or for each."
        ),
        "dims": Arg(
            "ints", one_or_more=True, synonyms=("dim", "axis"), help="The axes; -1 is the last."
        ),
    },
    positional=("shifts", "dims"),
    check=_check,
    relation=_relation,
    examples=[
        Example("roll((-1, -1), (1, 2))", ("B", 4, 4, 3), note="The shift of a Swin block."),
        Example("x - roll(1, dim=1)", ("B", "T", 3), note="Differences around a ring."),
    ],
)
def roll(args: Args, x: Tensor) -> Tensor:
    """Moves entries along axes, and wraps around those that pass the end.

    Entry `i` goes to `(i + shift) % extent`, as in `torch.roll`. The gradient is rolled back.
    Training and eval are alike.
    """
    for shift, axis in zip(args.shifts, args.dims, strict=True):
        extent = x.shape[axis]
        if isinstance(extent, int):
            shift %= extent
        if shift:
            wrapped = shift if shift > 0 else extent + shift
            x = tensor.concat(x.split([extent - wrapped, wrapped], axis)[::-1], axis)
    return x
