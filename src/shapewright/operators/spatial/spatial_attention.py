"""The `spatial_attention` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Conv, Tensor, attention, init, parameter


def _relation(s: Shapes) -> None:
    s.fixed(s["C"], "the number of channels")
    s.divides(s["reduction"], s["C"], "the number of channels")


@declare(
    "spatial_attention",
    category="spatial",
    shape="x[B, C, H, W], mask?[B, H, W]:bool -> out[B, C, H, W]",
    shape_text="`reduction` divides C.",
    args={"reduction": Arg(int, 8, min=1, help="How many times narrower queries and keys are.")},
    positional=("reduction",),
    relation=_relation,
    examples=[
        Example("spatial_attention()", ("B", 16, 3, 4), note="The self-attention of SAGAN."),
        Example(
            "spatial_attention(x, 2, mask=real)",
            {"x": ("B", 4, "H", "W"), "real": ("B", "H", "W")},
            note="Images that were padded to one size.",
            input_dtype={"real": "bool"},
        ),
    ],
)
def spatial_attention(args: Args, x: Tensor, mask: Tensor | None) -> Tensor:
    """Lets each pixel of an image attend to all the others.

    Three 1x1 convolutions with biases give queries (`f_proj`) and keys (`g_proj`) of
    `C / reduction` channels, and values (`h_proj`) of C. Pixel `i` becomes
    `x_i + gamma * sum_j softmax_j(f_i . g_j) * h_j`; the scores are not scaled. `gamma [1]` starts
    at 0, so the layer starts as the identity, and the convolutions get gradients once `gamma` has
    moved.

    Pixels where `mask` is false are attended to by none. An image that is masked entirely comes out
    unchanged. Training and eval are alike.
    """
    batch, channels, height, width = x.shape

    def project(path: str, reduction: int) -> Tensor:
        projected = Conv(path, channels, channels // reduction, (1, 1))(x)
        return projected.flatten(2).transpose(1, 2).unsqueeze(1)

    queries, keys = project("f_proj", args.reduction), project("g_proj", args.reduction)
    values = project("h_proj", 1)
    allowed = None if mask is None else mask.reshape(batch, 1, 1, height * width)
    mixed = attention(queries, keys, values, None, allowed, scale=1.0)
    return x + parameter("gamma", (1,), init.constant(0)) * mixed.transpose(2, 3).reshape(x.shape)
