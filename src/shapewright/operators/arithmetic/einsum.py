"""The `einsum` operator."""

import re

from shapewright import tensor
from shapewright.diagnostics import counted
from shapewright.dims import Size
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.tensor import Tensor

_EQUATION = re.compile(r"[a-zA-Z]+(,[a-zA-Z]+)*->[a-zA-Z]+")


def _parse(equation: str) -> tuple[tuple[str, ...], str]:
    inputs, _, result = equation.replace(" ", "").partition("->")
    return tuple(inputs.split(",")), result


def _check(args: Args) -> str | None:
    if not _EQUATION.fullmatch(args.equation.replace(" ", "")):
        return 'an equation has a letter for each axis, and names its result: "bij,bjk->bik"'
    terms, result = _parse(args.equation)
    if len(terms) != args.input_count:
        return f"the equation is for {counted(len(terms), 'input')}, not {args.input_count}"
    for term in (*terms, result):
        if len(set(term)) < len(term):
            return f"{term} has a letter twice"
    if unknown := sorted(set(result).difference(*terms)):
        return f"the result has the axis {unknown[0]}, which no input has"
    return None


def _relation(s: Shapes) -> None:
    terms, result = _parse(s["equation"])
    extents: dict[str, Size] = {}
    for port, term in zip(s.inputs, terms, strict=True):
        for letter, extent in zip(term, s.axes(port, len(term)), strict=True):
            s.equal(extent, extents.setdefault(letter, extent), f"the axis {letter}")
    s.set("out", [extents[letter] for letter in result])


@declare(
    "einsum",
    category="arithmetic",
    shape="x* -> out",
    shape_text="Axes with the same letter have the same extent.",
    args={
        "equation": Arg(str, help="The letters of the inputs, `->`, and those of the result."),
        "input_count": Arg(int, min=1, help="Number of inputs; it is filled in."),
    },
    positional=("equation",),
    input_count="input_count",
    check=_check,
    relation=_relation,
    examples=[
        Example(
            'einsum(q, k, "bsd,btd->bst")',
            {"q": ("B", "S", 4), "k": ("B", "T", 4)},
            note="Scores of queries against keys.",
        ),
        Example(
            'einsum(x, x, "bchw,bdhw->bcd")',
            ("B", 3, 4, 4),
            note="The Gram matrix of an image's channels.",
        ),
    ],
)
def einsum(args: Args, *operands: Tensor) -> Tensor:
    """Multiplies tensors and sums over axes, as an equation of letters says.

    The equation follows the tensors, and gives a letter to each axis of each input and of the
    result, as in `"bij,bjk->bik"`. Axes whose letter is not in the result are summed over. No
    term has a letter twice. The batch is an axis like any other, so `"id,jd->ij"` compares every
    pair of samples.

    Inputs are multiplied from left to right, so their order sets the cost. Gradients reach all of
    them. Training and eval are alike.
    """
    terms, result = _parse(args.equation)
    return tensor.einsum(*operands, terms=terms, result=result)
