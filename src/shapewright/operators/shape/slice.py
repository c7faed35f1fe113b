"""The `slice` operator."""

from shapewright.dims import Size
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.rules import axis_argument, axis_index, window
from shapewright.operators.shape._axes import replaced
from shapewright.operators.shape._positions import from_front, is_from_end, position_argument
from shapewright.tensor import Tensor

END = "end"


def _range(start: Size, stop: Size, extent: Size) -> tuple[Size, Size]:
    """Both positions from the front. Fixed ones are cut back to a fixed extent."""
    start, stop = from_front(start, extent), from_front(stop, extent)
    if isinstance(extent, int):
        start = max(start, 0) if isinstance(start, int) else start
        stop = min(stop, extent) if isinstance(stop, int) else stop
    return start, stop


def _relation(s: Shapes) -> None:
    rank = s.rank("x", "out")
    axis = axis_index(s, "dim", rank)
    x, out = s.axes("x", rank), s.axes("out", rank)
    s.set("out", replaced(x, axis, out[axis]))
    start = position_argument(s, "start")
    stop = END if s["stop"] == END else position_argument(s, "stop")

    def measure(s: Shapes, extent: Size) -> None:
        first, last = _range(start, extent if isinstance(stop, str) else stop, extent)
        s.at_least(first, 0, "the start of the slice")
        s.at_least(extent, last, f"axis {axis}, in which the slice ends,")
        count = window(s, last - first, "distance from start to stop", kernel=1, stride=s["step"])
        s.equal(count, out[axis], "the length of the slice")

    if is_from_end(start) or not (isinstance(stop, str) or is_from_end(stop)):
        # Whether the range is cut back depends on the extent, so that is worth waiting for.
        s.last_resort(lambda s: measure(s, s.peek(x[axis]) or x[axis]))
        measure(s, s.value(x[axis]))
    else:
        measure(s, x[axis])


@declare(
    "slice",
    category="shape",
    shape="x:any -> out:x",
    shape_text="`dim` keeps `ceil((stop - start) / step)` entries, and at least one. "
    "A range that overhangs a fixed extent is cut back to it, as in Python. An extent that "
    "varies at run time, or is solved from the slice, must hold the whole range.",
    args={
        "dim": axis_argument(help="The axis; -1 is the last. Not the batch."),
        "start": Arg(int, 0, symbolic=True, help="The first position."),
        "stop": Arg(int, END, words=(END,), symbolic=True, help="The position after the last."),
        "step": Arg(int, 1, min=1, help="The distance between entries."),
    },
    positional=("dim", "start", "stop", "step"),
    relation=_relation,
    examples=[
        Example(
            "x[:, 1:] - x[:, :-1]", ("B", "T", 3), note="Differences between neighbouring steps."
        ),
        Example("slice(-1, step=2)", ("B", 3, 7), note="Every second entry."),
    ],
)
def slice_(args: Args, x: Tensor) -> Tensor:
    """Takes a range of entries along one axis.

    A config may write it as `h[:, 1:]` or `h[..., :8:2]`. As in Python, `stop` is not included and
    a negative position counts from the end. The gradient of an entry that is left out is 0.
    Training and eval are alike.
    """
    extent = x.shape[args.dim]
    start, stop = _range(args.start, extent if args.stop == END else args.stop, extent)
    part = x.slice(args.dim, start, stop - start)
    return part if args.step == 1 else part.window(args.dim, 1, args.step).squeeze(-1)
