"""The `rope` operator."""

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.sequence import _heads, _rotary
from shapewright.tensor import Tensor


def _relation(s: Shapes) -> None:
    s.usual_rank("x", 3)
    rank = s.rank("x")
    if rank not in (3, 4):
        s.fail("E_CONSTRAINT", f"rope takes [B, T, D] or [B, heads, T, h], not rank {rank}")
    *_, length, width = axes = s.axes("x")
    if rank == 3:
        width = s.divides(s["heads"], width, "the width, which the heads share,")
    elif s.peek(s["heads"]) != 1:
        s.equal(axes[1], s["heads"], "the number of heads")
    if s["rope_scaling"] in ("ntk", "published_yarn"):
        s.fixed(width, f"the width of a head, for {s['rope_scaling']},")
    _rotary.constrain_rotation(s, length, width, s.args.spatial_shape)


@declare(
    "rope",
    category="sequence",
    shape="x[B, ...] -> out[B, ...]",
    shape_text="`[B, T, D]` with heads of width `h = D / heads`, or `[B, heads, T, h]`. `h` is "
    "even, and on a grid a multiple of 4. A grid has T cells. If nothing in the network gives "
    "the rank, it is 3.",
    args={
        "heads": Arg(int, 1, min=1, help="Number of heads. At rank 4, 1 accepts any number."),
        "theta": _rotary.THETA,
        **_rotary.SCALING,
        "spatial_shape": _rotary.GRID,
        **_rotary.PUBLISHED,
    },
    positional=("heads",),
    check=lambda args: _rotary.grid_fault(args.spatial_shape) or _rotary.scaling_fault(args),
    relation=_relation,
    examples=[
        Example("rope(2)", ("B", "T", 8), note="Two heads of width 4, for any length."),
        Example("rope(spatial_shape=(2, 3))", ("B", 2, 6, 8), note="Heads over a grid of patches."),
        Example(
            'rope(rope_scaling="linear", rope_scale=4.0)',
            ("B", 5, 4),
            note="Positions squeezed to serve a context four times as long.",
        ),
        Example(
            'rope(rope_scaling="published_yarn", rope_scale=4.0, rope_context=64)',
            ("B", "T", 16),
            note="YaRN, as Qwen uses it.",
        ),
    ],
)
def rope(args: Args, x: Tensor) -> Tensor:
    """Rotary position embedding: turns each head's features by the token's position.

    In a head of width `h`, features `j` and `j + h/2` are a pair `(a, b)`. At position `t` it
    becomes `(a cos φ - b sin φ, b cos φ + a sin φ)`, where `φ = t * ω` and `ω = theta ** (-2j/h)`.
    On a grid, `ω = theta ** (-4j/h)`: half of the pairs turn by the row, the rest by the column.
    Angles are computed in float32.

    With `s = rope_scale` and the wavelength `λ = 2π/ω`, `rope_scaling` changes the frequencies:

    - `linear` uses `ω/s`.
    - `ntk` multiplies `theta` by `s ** (h / max(h - 2, 1))`.
    - `yarn` keeps the fraction `clip((T - λ) / (T - T/32), 0, 1)` of `ω` and takes the rest from
      `ω/s`, so the result depends on the length T.
    - `llama3` takes the fraction `g² (3 - 2g)` from `ω/s`, where
      `g = clip((λ - 2048) / 6144, 0, 1)`.

    These `yarn` and `llama3` are HNDL's, and differ from the published schemes of those names,
    which checkpoints use. In those a pair makes `n = rope_context / λ` turns. It uses `ω/s` up to
    `rope_slow_turns`, `ω` from `rope_fast_turns` on, and a blend between them:

    - `published_llama3` blends linearly in `n`.
    - `published_yarn` blends linearly in `j`, between whole indices. It also multiplies the result
      by `rope_gain`, which is `1 + 0.1 ln(s)` unless it is given.

    There is no state. The gradient is turned back by the same angles. Training and eval are alike.
    """
    rotate = _rotary.Rotation.of(args, args.theta, args.spatial_shape)
    if x.rank == 4 or args.heads == 1:
        return rotate(x)
    return _heads.join_heads(rotate(_heads.split_heads(x, args.heads)))
