"""The `pad` operator."""

from shapewright.diagnostics import counted
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.shape._axes import margins, margins_by_axis, unpaired
from shapewright.tensor import Tensor, pad_edges


def _check(args: Args) -> str | None:
    if fault := unpaired("padding", args.padding):
        return fault
    if args.mode != "constant" and args.value != 0:
        return f'value is only for mode="constant", not "{args.mode}"'
    if args.mode != "constant" and len(args.padding) > 4:
        return f'mode="{args.mode}" pads one or two axes'
    return None


def _relation(s: Shapes) -> None:
    rank, mode = s.rank("x", "out"), s["mode"]
    pairs = margins(s, "padding", rank)
    if mode != "constant" and rank != len(pairs) + 2:
        given = counted(len(pairs), "pair")
        s.fail(
            "E_ARGUMENT",
            f'mode="{mode}" takes one pair at rank 3 or two at rank 4, not {given} at rank {rank}',
        )
    x = s.axes("x", rank)
    s.set("out", [size + sum(pairs.get(axis, ())) for axis, size in enumerate(x)])
    if mode == "reflect":
        for axis, amounts in pairs.items():
            for amount in amounts:
                s.at_least(x[axis], amount + 1, f"axis {axis}, which is mirrored,")


@declare(
    "pad",
    category="shape",
    shape="x -> out",
    shape_text="Each padded axis grows by the sum of its pair. The rank and the batch are kept.",
    args={
        "padding": Arg(
            "ints",
            (),
            min=0,
            symbolic=True,
            help="(before, after) pairs; the first is for the last axis.",
        ),
        "value": Arg(float, 0.0, help='What the new cells hold in the mode "constant".'),
        "mode": Arg(
            str,
            "constant",
            choices=("constant", "reflect", "replicate"),
            help="How cells are filled.",
        ),
    },
    positional_rest="padding",
    check=_check,
    relation=_relation,
    examples=[
        Example("linear()\npad(1, 1)", ("B", 16), ("B", 10), "The linear layer is two narrower."),
        Example("pad(2, 0, value=-1.0)", ("B", 3, "T"), note="Two cells before a sequence."),
        Example(
            'pad(1, 1, 1, 1, mode="reflect")\nconv(4, kernel_size=3)',
            ("B", 3, 8, 8),
            note="A convolution that sees mirrored edges.",
        ),
        Example('pad(0, 3, mode="replicate")', ("B", 2, 5), note="Repeats the last step."),
        Example(
            "pad(0, -x.shape[2] % 4)", ("B", 2, "T"), note="Any length becomes a multiple of 4."
        ),
    ],
)
def pad(args: Args, x: Tensor) -> Tensor:
    """Adds cells before and after the last axes.

    `constant` fills the new cells with `value`, on any axes but the batch. `reflect` mirrors the
    axis about its end cells, which are not repeated, so each amount must be less than the extent.
    `replicate` repeats the end cells. Those two take one pair at rank 3, or two pairs at rank 4. To
    wrap around use `circular_pad`, and to remove cells use `crop`.

    The gradient of a constant cell is dropped. That of a mirrored or repeated cell is added to the
    gradient of the cell that it copies. There is no state, and training and eval are alike.
    """
    pairs = margins_by_axis(args.padding, x.rank)
    if args.mode == "constant":
        return x.pad(pairs, args.value)
    amounts = tuple(amount for pair in pairs.values() for amount in pair)
    return pad_edges(x, padding=amounts, mode=args.mode)
