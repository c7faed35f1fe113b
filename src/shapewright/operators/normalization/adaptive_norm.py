"""The `adaptive_norm` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    batch, width = s.axes("params", 2)
    s.same("x", "out")
    x = s.axes("x")
    if len(x) not in (3, 4):
        s.fail(
            "E_CONSTRAINT",
            f"adaptive_norm takes a sequence (rank 3) or an image (rank 4), not rank {len(x)}",
        )
    s.equal(batch, x[0], "the batch")
    s.equal(width, 2 * x[1 if len(x) == 4 else 2], "the number of scales and shifts")


@declare(
    "adaptive_norm",
    category="normalization",
    shape="x, params -> out",
    shape_text="`x` and `out` are `[B, C, H, W]` or `[B, T, C]`, and `params` is `[B, 2*C]`.",
    args={
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance."),
    },
    relation=_relation,
    examples=[
        Example(
            "adaptive_norm(x, linear(style))",
            {"x": ("B", 3, 4, 4), "style": ("B", 5)},
            note="A style sets each channel's statistics; the linear layer's width is solved.",
        ),
        Example("adaptive_norm(x, p)", {"x": ("B", "T", 4), "p": ("B", 8)}, note="On a sequence."),
    ],
)
def adaptive_norm(args: Args, x: Tensor, params: Tensor) -> Tensor:
    """Normalises, then scales and shifts by values that another tensor supplies.

    `params` holds the scales `s` and then the shifts `b` of each sample, and the result is
    `norm(x) * (1 + s) + b`. An image is normalised as by `instance_norm`, and a sequence as by
    `layer_norm`. There is no state, and gradients reach both inputs. Training and eval are alike.
    """
    if x.rank == 4:
        normalized = tensor.instance_norm(x, eps=args.eps)
        scale, shift = params[:, :, None, None].chunk(2, 1)
    else:
        normalized = tensor.layer_norm(x, eps=args.eps)
        scale, shift = params.unsqueeze(1).chunk(2, 2)
    return normalized * (scale + 1) + shift
