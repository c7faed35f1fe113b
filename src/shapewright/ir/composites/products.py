"""Matrix products."""

from __future__ import annotations

from shapewright.dims import Size
from shapewright.ir.composites.declaration import composite, require
from shapewright.ir.tensor import Tensor, contract


@composite()
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`[..., N, K]` times `[..., K, M]`. The leading axes broadcast."""
    require(
        a.rank >= 2 and b.rank >= 2 and a.shape[-1] == b.shape[-2], f"can't multiply {a} by {b}"
    )
    rank = max(a.rank, b.rank)
    rows = a.reshape(*(1,) * (rank - a.rank), *a.shape, 1)
    columns = b.reshape(*(1,) * (rank - b.rank), *b.shape).unsqueeze(-3)
    return contract(rows, columns, [-2])


@composite()
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x` `[..., in]` times the transpose of `weight` `[out, in]`, plus `bias`."""
    require(
        x.rank and weight.rank == 2 and weight.shape[1] == x.shape[-1],
        f"the weight {weight} does not fit {x}",
    )
    require(
        bias is None or bias.shape == weight.shape[:1], f"the bias {bias} does not fit {weight}"
    )
    product = contract(x.unsqueeze(-2), weight.reshape(*(1,) * (x.rank - 1), *weight.shape), [-1])
    return product if bias is None else product + bias


@composite()
def einsum(*operands: Tensor, terms: tuple[str, ...], result: str) -> Tensor:
    """The product of `operands`, whose axes `terms` name, summed over those not in `result`."""
    require(len(operands) == len(terms) > 0, "needs a term for each operand")
    for letters in (*terms, result):
        is_plain = letters.isascii() and letters.isalpha()
        require(
            is_plain and len(set(letters)) == len(letters), f"{letters} is not distinct letters"
        )
    require(set(result) <= set("".join(terms)), f"{result} has an axis that no operand has")
    extents: dict[str, Size] = {}
    for operand, term in zip(operands, terms, strict=True):
        wanted = tuple(map(extents.setdefault, term, operand.shape))
        require(
            len(term) == operand.rank and wanted == operand.shape, f"{operand} does not fit {term}"
        )

    product, letters = _summed(operands[0], terms[0], result + "".join(terms[1:]))
    for position in range(1, len(terms)):
        needed = result + "".join(terms[position + 1 :])
        factor, term = _summed(operands[position], terms[position], letters + needed)
        both = "".join(dict.fromkeys(letters + term))
        folded = [axis for axis, letter in enumerate(both) if letter not in needed]
        product = contract(_aligned(product, letters, both), _aligned(factor, term, both), folded)
        letters = "".join(letter for letter in both if letter in needed)
    return _aligned(product, letters, result)


def _summed(x: Tensor, letters: str, needed: str) -> tuple[Tensor, str]:
    """`x` summed over the axes that are not needed, and the letters of the others."""
    unused = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return x.sum(unused), "".join(letter for letter in letters if letter in needed)


def _aligned(x: Tensor, letters: str, order: str) -> Tensor:
    """`x` with its axes in `order`, and an extent of 1 for each letter that it lacks."""
    moved = x.permute([letters.index(letter) for letter in order if letter in letters])
    return moved.reshape([x.shape[letters.index(each)] if each in letters else 1 for each in order])
