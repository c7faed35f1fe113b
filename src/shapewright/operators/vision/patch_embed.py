"""The `patch_embed` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Conv, Tensor


def _relation(s: Shapes) -> None:
    rows = s.divides(s["patch_size"], s["H"], "the height")
    columns = s.divides(s["patch_size"], s["W"], "the width")
    s.equal(s["N"], rows * columns, "the number of tokens")


@declare(
    "patch_embed",
    category="vision",
    shape="x[B, C, H, W] -> out[B, N, D]",
    shape_text="`patch_size` divides H and W, and `N = (H / patch_size) * (W / patch_size)`.",
    args={
        "dim": Arg(int, inferable=True, min=1, dim="D", help="Width of a token."),
        "patch_size": Arg(int, min=1, help="Side of a square patch."),
        "in_channels": Arg(int, inferable=True, min=1, dim="C", help="Channels of the image."),
    },
    positional=("dim", "patch_size"),
    relation=_relation,
    examples=[
        Example("patch_embed(8, 4)", ("B", 3, 8, 12), note="Six tokens."),
        Example("patch_embed(4, 2)", ("B", 1, "H", "W"), note="Any even height and width."),
    ],
)
def patch_embed(args: Args, x: Tensor) -> Tensor:
    """Cuts an image into patches and maps each to a token.

    This is a convolution whose kernel and stride are `patch_size`, with the state
    `proj.weight [dim, C, patch_size, patch_size]` and `proj.bias [dim]`, which start as those of
    `conv` do. Tokens are in row-major order.

    Gradients reach the image, the weight and the bias. Training and eval are alike.
    """
    side = args.patch_size
    patches = Conv("proj", args.in_channels, args.dim, (side, side), stride=side)(x)
    return patches.flatten(2).transpose(1, 2)
