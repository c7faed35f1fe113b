"""What `lstm` and `gru` share. Their arguments and state are those of PyTorch's modules."""

import math
from collections.abc import Callable

from shapewright.operators import Arg, Args, Shapes
from shapewright.tensor import Tensor, concat, dropout, init, parameter

SHAPE = "x[B, T, D_in] -> out[B, T, D_out]"
SHAPE_TEXT = "`D_out` is `hidden_size`, or twice that if `bidirectional`."

ARGS = {
    "hidden_size": Arg(int, inferable=True, min=1, help="Width of the state."),
    "input_size": Arg(int, inferable=True, min=1, dim="D_in", help="Width of the input."),
    "num_layers": Arg(int, 1, min=1, max=1024, help="Number of layers, each reading the last."),
    "bidirectional": Arg(bool, False, help="Also run backwards, and append those states."),
    "bias": Arg(bool, True, help="Give the gates biases."),
    "dropout": Arg(float, 0.0, min=0, max=1, exclusive_max=True, help="Dropout between layers."),
}


def relation(s: Shapes) -> None:
    directions = 2 if s["bidirectional"] else 1
    s.equal(s["D_out"], directions * s["hidden_size"], "the width of the result")


def run_layers(layer: Callable[..., Tensor], gates: int, args: Args, x: Tensor) -> Tensor:
    """Declare the state of each layer and direction, and apply the composite `layer` with it."""
    bound, rows = 1 / math.sqrt(args.hidden_size), gates * args.hidden_size
    start = init.uniform(a=-bound, b=bound)

    def run(x: Tensor, suffix: str) -> Tensor:
        shapes = {"weight_ih": [rows, x.shape[2]], "weight_hh": [rows, args.hidden_size]}
        if args.bias:
            shapes |= {"bias_ih": [rows], "bias_hh": [rows]}
        return layer(x, *(parameter(name + suffix, size, start) for name, size in shapes.items()))

    for number in range(args.num_layers):
        if number and args.dropout:
            x = dropout(x, p=args.dropout)
        states = [run(x, f"_l{number}")]
        if args.bidirectional:
            states.append(run(x.flip(1), f"_l{number}_reverse").flip(1))
        x = concat(states, 2)
    return x
