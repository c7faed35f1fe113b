"""The `adaln_zero` operator."""

from shapewright import tensor
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.fixed(s["D"], "the width")
    s.fixed(s["D_cond"], "the width of the condition")
    s.same("x", *s.outputs)


@declare(
    "adaln_zero",
    category="normalization",
    shape="x[B, T, D], cond[B, D_cond] -> out[B, T, D], gate",
    shape_text="`gate` has the shape of `x`.",
    args={
        "eps": Arg(float, 1e-6, min=0, exclusive_min=True, help="Added to the variance."),
        "gate": Arg(bool, True, since="0.10.0", help="Whether there is a second output, `gate`."),
    },
    relation=_relation,
    outputs_from=lambda args: ("out", "gate") if args.gate else ("out",),
    examples=[
        Example(
            "h, gate = adaln_zero(x, t)\nx + gate * linear(h)",
            {"x": ("B", "T", 4), "t": ("B", 3)},
            note="A gated residual branch.",
        ),
        Example(
            "adaln_zero(x, t, gate=False)\nlinear(2)",
            {"x": ("B", 5, 4), "t": ("B", 3)},
            note="The last layer of a DiT.",
        ),
    ],
)
def adaln_zero(args: Args, x: Tensor, cond: Tensor) -> list[Tensor]:
    """A layer norm steered by a condition, with a gate for a residual branch, as in DiT.

    The linear layer `modulation` maps `silu(cond)` to a shift, a scale and a gate, in that order
    and each `D` wide. `out` is `layer_norm(x) * (1 + scale) + shift`, where the norm has no state.
    The output `gate` repeats the gate for each token; it is for the caller to apply.

    The weight and the bias of `modulation` start as zeros, so a gated branch starts out switched
    off. Gradients reach both inputs and the layer. Training and eval are alike.
    """
    count, width = 3 if args.gate else 2, x.shape[-1]
    modulation = tensor.Linear("modulation", cond.shape[-1], count * width, zero=True)
    shift, scale, *gate = modulation(tensor.silu(cond)).unsqueeze(1).chunk(count, 2)
    out = tensor.layer_norm(x, eps=args.eps) * (scale + 1) + shift
    return [out, *(each.expand(x.shape) for each in gate)]
