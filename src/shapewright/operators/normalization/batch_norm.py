"""The `batch_norm` operator."""

from shapewright.operators import Arg, Args, Example, declare
from shapewright.tensor import BatchNorm, Tensor


@declare(
    "batch_norm",
    category="normalization",
    shape="x[B, C, ...] -> out[B, C, ...]",
    args={
        "eps": Arg(float, 1e-5, min=0, exclusive_min=True, help="Added to the variance."),
        "momentum": Arg(float, 0.1, min=0, max=1, help="Weight of a batch in the running values."),
        "affine": Arg(bool, True, help="Learn a gain and a bias for each channel."),
        "track_running_stats": Arg(bool, True, help="Keep running statistics for eval."),
        "num_features": Arg(int, inferable=True, min=1, dim="C", help="Number of channels."),
    },
    examples=[
        Example(
            "conv(8, kernel_size=3, bias=False)\nbatch_norm()\nrelu()",
            ("B", 3, 8, 8),
            note="The norm's bias makes the convolution's needless.",
        ),
        Example("batch_norm(affine=False)", ("B", 6), note="Standardises feature vectors."),
    ],
)
def batch_norm(args: Args, x: Tensor) -> Tensor:
    """Normalises each channel over the batch and all later axes.

    Computes `(x - mean) / sqrt(var + eps) * weight + bias`. `weight [C]` starts as ones and
    `bias [C]` as zeros.

    In training, the mean and the biased variance are those of the batch, and gradients flow through
    them. The buffers `running_mean` and `running_var` then move by `momentum` towards the batch's
    mean and unbiased variance, and `num_batches_tracked` counts the batch.

    In eval the running values are used, and are constants for the gradient. Without
    `track_running_stats`, eval too uses the batch's statistics.
    """
    return BatchNorm(
        "",
        args.num_features,
        eps=args.eps,
        momentum=args.momentum,
        affine=args.affine,
        track_running_stats=args.track_running_stats,
    )(x)
