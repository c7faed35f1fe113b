"""Rotary position embedding, for `rope` and the attentions that include it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from shapewright.dims import Size
from shapewright.operators import OURS, Arg, Args, Shapes
from shapewright.tensor import DType, Tensor, arange, clamp, concat, positions, scalar

NO_GRID = (0, 0)

# The turns within the trained context up to which a frequency is slowed, and from which it is kept.
_PUBLISHED_TURNS = {"published_llama3": (1.0, 4.0), "published_yarn": (1.0, 32.0)}

THETA = Arg(float, 10000.0, min=1.0, exclusive_min=True, help="Base of the rotary frequencies.")
SCALING = {
    "rope_scaling": Arg(
        str,
        "none",
        choices=("none", "linear", "ntk", "yarn", "llama3", *_PUBLISHED_TURNS),
        since="0.10.0",
        help="How the rotary frequencies are lowered for a longer context; see `rope`.",
    ),
    "rope_scale": Arg(
        float,
        1.0,
        min=0.0,
        exclusive_min=True,
        since="0.10.0",
        help="The factor by which `rope_scaling` stretches the context.",
    ),
}
PUBLISHED = {
    "rope_context": Arg(
        int, 0, min=0, since=OURS, help="For a published scaling: the length before stretching."
    ),
    "rope_slow_turns": Arg(
        float, 0.0, min=0.0, since=OURS, help="Up to this many turns, slow a pair; 0 is 1."
    ),
    "rope_fast_turns": Arg(
        float,
        0.0,
        min=0.0,
        since=OURS,
        help="From this many turns, keep a pair's speed; 0 is 4 for Llama 3 and 32 for YaRN.",
    ),
    "rope_gain": Arg(
        float, 0.0, min=0.0, since=OURS, help="Multiplies what is rotated; 0 is the scaling's own."
    ),
}
GRID = Arg(
    "pair",
    NO_GRID,
    min=0,
    since="0.10.0",
    help="Rows and columns, if the tokens are a grid in row-major order.",
)


def grid_fault(grid: tuple[int, int]) -> str | None:
    if grid != NO_GRID and 0 in grid:
        return f"spatial_shape needs both rows and columns, not {grid}"
    return None


def scaling_fault(args: Args) -> str | None:
    if args.rope_scaling not in _PUBLISHED_TURNS:
        given = next((name for name in PUBLISHED if getattr(args, name)), None)
        return given and f"{given} has no effect without a published rope_scaling"
    if not args.rope_context:
        return f"{args.rope_scaling} needs rope_context, the length that was trained on"
    slow, fast = _turns(args)
    return None if slow < fast else "rope_slow_turns must be less than rope_fast_turns"


def unused_fault(args: Args) -> str | None:
    """For an attention, in which the rotation is optional."""
    for name, arg in {"rope_theta": THETA, **SCALING, **PUBLISHED}.items():
        if not args.rope and getattr(args, name) != arg.default:
            return f"{name} has no effect without rope=True"
    return scaling_fault(args)


def _turns(args: Args) -> tuple[float, float]:
    slow, fast = _PUBLISHED_TURNS.get(args.rope_scaling, (0, 0))
    return args.rope_slow_turns or slow, args.rope_fast_turns or fast


def fill_grid(s: Shapes, length: Size, grid: tuple[int, int]) -> None:
    s.equal(length, grid[0] * grid[1], "the number of tokens, which spatial_shape gives,")


def constrain_rotation(s: Shapes, length: Size, width: Size, grid: tuple[int, int]) -> None:
    """`length` tokens whose heads have this width can be rotated."""
    if grid == NO_GRID:
        s.divides(2, width, "the width of a rotated head")
    else:
        s.divides(4, width, "the width of a head that is rotated on a grid")
        fill_grid(s, length, grid)


@dataclass(frozen=True, slots=True)
class Rotation:
    """Turns pairs of a head's features by angles that grow with the token's position."""

    theta: float
    scaling: str
    scale: float
    grid: tuple[int, int]
    context: int = 0
    turns: tuple[float, float] = (0, 0)
    gain: float = 1

    @staticmethod
    def of(args: Args, theta: float, grid: tuple[int, int]) -> Rotation:
        """For the arguments of `SCALING` and `PUBLISHED`."""
        scaling, scale = args.rope_scaling, args.rope_scale
        usual_gain = 1 + 0.1 * math.log(max(scale, 1)) if scaling == "published_yarn" else 1
        gain = args.rope_gain or usual_gain
        return Rotation(theta, scaling, scale, grid, args.rope_context, _turns(args), gain)

    def __call__(self, heads: Tensor) -> Tensor:
        """Rotate `[..., T, h]`."""
        a, b = heads.chunk(2, -1)
        angles = self._angles(*heads.shape[-2:]).reshape(a.shape[-2:])
        cos, sin = angles.cos(), angles.sin()
        if self.gain != 1:
            cos, sin = cos * self.gain, sin * self.gain
        return concat([a * cos - b * sin, b * cos + a * sin], -1)

    def _angles(self, length: Size, width: Size) -> Tensor:
        at = positions(length=length)
        axes = [at] if self.grid == NO_GRID else [at // self.grid[1], at % self.grid[1]]
        frequencies = self._frequencies(width // (2 * len(axes)), length, width)
        return concat([each.cast(DType.F32).unsqueeze(1) * frequencies for each in axes], 1)

    def _frequencies(self, count: Size, length: Size, width: Size) -> Tensor:
        log_theta = math.log(self.theta)
        if self.scaling == "ntk":
            assert isinstance(width, int)
            log_theta += math.log(self.scale) * width / max(width - 2, 1)
        plain = (arange(count, DType.F32) / count * -log_theta).exp()
        slowed, wavelengths = plain / self.scale, math.tau / plain
        if self.scaling == "yarn":
            kept = clamp((1 - wavelengths / scalar(length)) * (32 / 31), low=0, high=1)
            return kept * plain + (1 - kept) * slowed
        if self.scaling == "llama3":
            ramp = clamp((wavelengths - 2048) / 6144, low=0, high=1)
            blend = ramp * ramp * (3 - 2 * ramp)
            return (1 - blend) * plain + blend * slowed
        if self.scaling in _PUBLISHED_TURNS:
            kept = clamp(self._published_share(count, wavelengths), low=0, high=1)
            return kept * plain + (1 - kept) * slowed
        return slowed if self.scaling == "linear" else plain

    def _published_share(self, count: Size, wavelengths: Tensor) -> Tensor:
        """How much of its own speed each pair keeps, before clipping."""
        slow, fast = self.turns
        if self.scaling == "published_llama3":
            return (self.context / wavelengths - slow) / (fast - slow)
        assert isinstance(count, int)
        log_turns = math.log(self.context / math.tau)  # Those of the fastest pair.
        start, end = (
            count * (log_turns - math.log(n)) / math.log(self.theta) for n in (fast, slow)
        )
        first, last = max(math.floor(start), 0), min(math.ceil(end), 2 * count - 1)
        return 1 - (arange(count, DType.F32) - first) / (last - first or 0.001)
