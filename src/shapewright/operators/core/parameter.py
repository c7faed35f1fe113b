"""The `parameter` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.arithmetic._sources import shaped_by_argument
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    for axis, extent in enumerate(shaped_by_argument(s), 1):
        s.fixed(extent, f"axis {axis} of the parameter")


@declare(
    "parameter",
    category="core",
    shape="x[B, ...]:any -> out",
    shape_text="The result is `[B, *shape]`. An empty `shape` is solved from its readers.",
    args={"shape": Arg("ints", (), min=1, help="Extents after the batch.")},
    positional_rest="shape",
    relation=_relation,
    examples=[
        Example(
            "x + parameter()",
            ("B", 5, 4),
            note="A learnt offset for each position; its shape is solved.",
        ),
        Example(
            "concat(parameter(2, ...), x)",
            ("B", "T", 4),
            note="Two learnt tokens before a sequence.",
        ),
    ],
)
def parameter(args: Args, x: Tensor) -> Tensor:
    """A free, learnt tensor, which is the same for every sample.

    `weight [*shape]` starts as normal draws with a deviation of 0.02; `init=` chooses another
    start. Its gradient is summed over the batch. The input, of any dtype, only supplies the batch.
    Training and eval are alike.
    """
    weight = tensor.parameter("weight", args.shape, tensor.init.normal(std=0.02))
    # A copy, so that a caller who changes the result in place does not change the parameter.
    return (weight * 1).expand(x.shape[0], *args.shape)
