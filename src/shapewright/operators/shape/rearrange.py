"""The `rearrange` operator."""

from collections.abc import Sequence
from math import prod

from shapewright.diagnostics import listed
from shapewright.dims import Expr, Size, divide_exactly
from shapewright.operators import Arg, Args, Example, Shapes, declare
from shapewright.operators.shape._einops import ELLIPSIS, Rearrangement, parse
from shapewright.tensor import Tensor


def _fault(pattern: str, names: Sequence[str], lengths: Sequence[Size]) -> str | None:
    known = [name for name in parse(pattern).names if name != ELLIPSIS]
    if unknown := [name for name in names if name not in known]:
        return f"the pattern has no axis {unknown[0]}: it names {listed(known, 'and') or 'none'}"
    if not len(set(names)) == len(names) == len(lengths):
        return "axis_lengths needs one entry for each of axis_names, which are distinct"
    return None


def _at_its_rank(s: Shapes, pattern: Rearrangement) -> Rearrangement:
    """The pattern without `...`, which the rank of the input gives, or else that of the result."""
    if ELLIPSIS not in pattern.names:
        return pattern
    s.rank("tensor", *["out"] * ((ELLIPSIS,) in pattern.result))
    port, side = ("tensor", pattern.source) if s.has_rank("tensor") else ("out", pattern.result)
    if s.rank(port) < len(side) - 1:
        s.refute_rank(port, ">=", len(side) - 1)
    return pattern.at_rank(s.rank(port) - len(side) + len(pattern.source))


def _cancel(s: Shapes, whole: Size, factors: Sequence[Size], what: str) -> None:
    """Find the last factor by division. The solver will not divide by `H // 4`, which may be 0."""
    while len(unsolved := [size for size in factors if s.peek(size) is None]) > 1:
        s.value(*unsolved)
    divisor = prod(s.peek(size) or 1 for size in factors)
    if unsolved and isinstance(divisor, Expr):
        quotient = divide_exactly(s.value(whole), divisor)
        if quotient is not None:
            s.equal(unsolved[0], quotient, what)


def _relation(s: Shapes) -> None:
    if fault := _fault(s["pattern"], s["axis_names"], s["axis_lengths"]):
        s.fail("E_ARGUMENT", fault)
    pattern = _at_its_rank(s, parse(s["pattern"]))
    lengths: dict[str, Size] = dict(zip(s["axis_names"], s["axis_lengths"], strict=True))
    for group, extent in zip(pattern.source, s.axes("tensor", len(pattern.source)), strict=True):
        for name in group:
            if name not in lengths:
                lengths[name] = extent if len(group) == 1 else s.unknown(name)
    for port, side in ("tensor", pattern.source), ("out", pattern.result):
        if not s.has_rank(port):
            s.set(port, [prod(lengths[name] for name in group) for group in side])
            continue
        for k, (group, extent) in enumerate(zip(side, s.axes(port, len(side)), strict=True)):
            factors = [lengths[name] for name in group]
            what = f"axis {k} of {port}" + f", which is ({' '.join(group)})," * (len(group) > 1)
            if len(group) > 1:
                s.separately(_cancel, extent, factors, what)
            s.equal(extent, prod(factors), what)
    split = [name for group in pattern.source if len(group) > 1 for name in group]
    s.record("axis_names", tuple(split))
    s.record("axis_lengths", tuple(lengths[name] for name in split))


@declare(
    "rearrange",
    category="shape",
    shape="tensor:any -> out:tensor",
    shape_text="Each axis is the product of the names in its place. A length that is not given is "
    "solved for, from the input or from what reads the result.",
    args={
        "pattern": Arg(str, help="The axes of the input, `->`, and those of the result."),
        "axis_names": Arg("strs", (), help="The other keywords of the call; it is filled in."),
        "axis_lengths": Arg("ints", (), min=1, symbolic=True, help="Their values, as in `p=4`."),
    },
    positional=("pattern",),
    keyword_rest=("axis_names", "axis_lengths"),
    check=lambda args: _fault(args.pattern, args.axis_names, args.axis_lengths),
    relation=_relation,
    examples=[
        Example(
            'rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2)',
            ("B", 3, 4, 6),
            note="Cuts an image into patches.",
        ),
        Example(
            'rearrange("b (n w) c -> (b n) w c", w=2)\nattention(1)\n'
            'x + rearrange("(b n) w c -> b (n w) c")',
            ("B", "T", 4),
            note="Windows are folded into the batch and out again; the sum gives `b` and `n`.",
        ),
        Example(
            'linear()\nrearrange("b (c h w) -> b c h w")',
            ("B", 5),
            ("B", 2, 3, 3),
            "Solved from the result, back to the linear layer.",
        ),
    ],
)
def rearrange(args: Args, tensor: Tensor) -> Tensor:
    """Splits, reorders and joins axes, as a pattern in einops' notation says.

    Names in brackets multiply to one axis, and the last varies fastest. `1` or `()` is an axis of
    extent 1, and `...` stands for any number of axes. The pattern names the batch too, so axes can
    be folded into it and out again. Keywords give lengths, and the plan stores those of every axis
    that is split.

    The gradient is put back into the input's order. Training and eval are alike.
    """
    pattern = parse(args.pattern).at_rank(tensor.rank)
    lengths = dict(zip(args.axis_names, args.axis_lengths, strict=True))
    for group, extent in zip(pattern.source, tensor.shape, strict=True):
        lengths |= {group[0]: extent} if len(group) == 1 else {}
    names = pattern.names
    order = [names.index(name) for group in pattern.result for name in group]
    parts = tensor.reshape([lengths[name] for name in names]).permute(order)
    return parts.reshape([prod(lengths[name] for name in group) for group in pattern.result])
