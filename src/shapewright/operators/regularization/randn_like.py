"""The `randn_like` operator."""

from shapewright import tensor
from shapewright.operators import Args, Example, declare
from shapewright.tensor import Tensor


@declare(
    "randn_like",
    category="regularization",
    shape="x[B, ...] -> out[B, ...]",
    examples=[
        Example(
            "mu, log_var = chunk(linear(8), 2)\nmu + randn_like(mu) * exp(0.5 * log_var)",
            ("B", 6),
            note="The sample of a variational autoencoder, which in eval is its mean.",
        ),
    ],
)
def randn_like(args: Args, x: Tensor) -> Tensor:
    """Draws standard normal noise in training, in the shape of its input.

    Each call has its own draws at each step. In eval the result is their mean, 0, so that a model
    gives one answer on every back end; noise that is needed in eval should be an input. The input
    only supplies the shape, and receives no gradient.
    """
    return tensor.randn_like(x)
