"""The `snake` operator."""

from shapewright import tensor
from shapewright.operators import OURS, Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor

CHANNELS = "the number of channels"


def _relation(s: Shapes) -> None:
    s.usual_rank("x", 3)
    channels = s.args.channels or s.args.dim
    s.record("channels", channels)
    if not channels:
        return
    x = s.axes("x")
    if len(x) < 2:
        s.refute_rank("x", ">=", 2)
    if s.args.axis or len(x) == 2:
        s.equal(x[s.args.axis or 1], channels, CHANNELS)
        return
    s.last_resort(_assume_channels_first)
    s.value(x[1], x[-1])
    if s.peek(x[1]) is None and s.peek(x[-1]) != channels:
        s.equal(x[1], channels, CHANNELS)
    elif (first := s.value(x[1])) != channels:
        s.equal(x[-1], channels, f"{CHANNELS}, on axis 1 or the last,")
        if not isinstance(first, int):
            # Or the parameter would move when that size is bound to `channels`.
            s.record("axis", -1)


def _assume_channels_first(s: Shapes) -> None:
    x = s.axes("x")
    if s.peek(x[1]) is None and s.peek(x[-1]) is None:
        s.equal(x[1], s.args.channels or s.args.dim, CHANNELS)


@declare(
    "snake",
    category="activation",
    shape="x[B, ...] -> out[B, ...]",
    shape_text="The channels lie on axis 1 if that has as many, and otherwise on the last axis. "
    "If neither extent follows from the network, it is axis 1. If the rank does not, it is 3.",
    args={
        "channels": Arg(int, 0, min=0, help="Number of frequencies; 0 for one that is shared."),
        "dim": Arg(int, 0, min=0, help="Another name for `channels`, read when that is 0."),
        "alpha": Arg(float, 1.0, help="The frequency before training."),
        "eps": Arg(float, 1e-9, min=0, exclusive_min=True, help="Added to the divisor."),
        "axis": Arg(
            int,
            0,
            choices=(0, 1, -1),
            since=OURS,
            help="The axis of the channels; 0 goes by the extents.",
        ),
    },
    positional=("channels",),
    relation=_relation,
    examples=[
        Example("snake(4)", ("B", 4, "T"), note="A frequency for each channel of a signal."),
        Example("snake(alpha=0.5)", ("B", 6), note="One shared frequency."),
    ],
)
def snake(args: Args, x: Tensor) -> Tensor:
    """Adds a periodic term with a learnt frequency, as audio models do.

    Computes `x + sin(alpha * x)**2 / (alpha + eps)`. The parameter `alpha` is a scalar, or has one
    entry for each of `channels`, and starts at the argument of that name. Gradients reach the input
    and `alpha`. Training and eval are alike.
    """
    shape = (args.channels,) if args.channels else ()
    alpha = tensor.parameter("alpha", shape, tensor.init.constant(args.alpha))
    if shape and args.axis != -1 and x.shape[1:2] == shape:
        alpha = alpha.reshape(*shape, *(1,) * (x.rank - 2))
    return x + (x * alpha).sin() ** 2 * (1 / (alpha + float(args.eps)))
