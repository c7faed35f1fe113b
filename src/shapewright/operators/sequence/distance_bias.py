"""The `distance_bias` operator."""

import numpy as np

from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import DType, Tensor, arange, init, maximum, minimum, parameter

_MAX_DISTANCE = 2**16


def _buckets_a_side(args: Args) -> int:
    count: int = args.buckets if args.causal else args.buckets // 2
    return count


def _check(args: Args) -> str | None:
    if args.max_distance <= _buckets_a_side(args) // 2:
        return "max_distance must be beyond the distances that have a bucket each"
    return None


def _relation(s: Shapes) -> None:
    s.set("out", (s["B"], s["heads"], s["T"], s["T"]))


def _bucket_starts(count: int, max_distance: int) -> list[int]:
    """The least distance in each bucket after the first. T5 rounds in float32, so this does too."""
    exact = count // 2
    ratios = np.arange(exact, max_distance + 1, dtype=np.float32) / np.float32(exact)
    logs = np.log(ratios, dtype=np.float64).astype(np.float32)
    steps = logs / np.float32(np.log(max_distance / exact)) * np.float32(count - exact)
    starts = exact + np.searchsorted(steps, np.arange(1, count - exact))
    return [*range(1, exact + 1), *starts.tolist()]


@declare(
    "distance_bias",
    category="sequence",
    shape="x[B, T, D] -> out",
    shape_text="The result is `[B, heads, T, T]`.",
    args={
        "heads": Arg(int, min=1, help="Number of heads."),
        "buckets": Arg(int, 32, min=4, max=1024, help="How many scores each head learns."),
        "max_distance": Arg(
            int, 128, min=2, max=_MAX_DISTANCE, help="All distances from here on share a bucket."
        ),
        "causal": Arg(bool, False, help="Spend every bucket on earlier tokens."),
    },
    positional=("heads",),
    check=_check,
    relation=_relation,
    examples=[
        Example(
            "attention(x, 2, score_bias=distance_bias(x, 2, buckets=8, max_distance=6))",
            ("B", "T", 8),
            note="T5's relative positions.",
        ),
    ],
)
def distance_bias(args: Args, x: Tensor) -> Tensor:
    """A learnt score for the distance between two tokens, for an attention's `score_bias`.

    Distances fall into buckets, as in T5. Half of the buckets serve keys after the query, unless it
    is `causal`. On each side, half hold one distance each, and the rest widen logarithmically up to
    `max_distance`. The scores are `weight [buckets, heads]`, which start as normal draws with
    standard deviation 0.02.

    The input only supplies the batch and the length. Each score's gradient is the sum over the
    pairs in its bucket. Training and eval are alike.
    """
    weight = parameter("weight", (args.buckets, args.heads), init.normal(std=0.02))
    count, reach = _buckets_a_side(args), args.max_distance
    ahead = arange(2 * reach + 1) - reach
    distance = -ahead if args.causal else maximum(ahead, -ahead)
    buckets = (ahead > 0).cast(DType.I64) * (0 if args.causal else count)
    for start in _bucket_starts(count, reach):
        buckets += (distance >= start).cast(DType.I64)
    batch, length, _ = x.shape
    offsets = arange(length) - arange(length).unsqueeze(1)
    scores = weight.gather(buckets).gather(minimum(maximum(offsets + reach, 0), 2 * reach))
    return scores.permute(2, 0, 1).unsqueeze(0).expand(batch, args.heads, length, length)
