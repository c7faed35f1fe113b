"""Products in which each row chooses its own weights."""

from __future__ import annotations

from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, contract


@composite()
def routed_linear(
    x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None = None
) -> Tensor:
    """`linear` on each row of `x` `[..., in]`, with the entry `chosen` `[...]` of each stack.

    `weights` is `[E, out, in]` and `biases` `[E, out]`. Entries that no row chooses are not read.
    """
    require(chosen.shape == x.shape[:-1], f"the choices {chosen} do not fit {x}")
    require(
        weights.rank == 3 and weights.shape[2] == x.shape[-1],
        f"the weights {weights} do not fit {x}",
    )
    product = contract(x.unsqueeze(-2), weights.gather(chosen), [-1])
    return product if biases is None else product + biases.gather(chosen)
