"""Guesses at an operator's arguments, made from its declaration. The solver judges them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from shapewright.operators import OURS, Arg, Operator

# Either side of each vector's length, and primes.
SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17)
WIDE = (16, 24, 31, 32, 33, 40, 48, 63, 64, 65, 72, 96, 100, 128, 130)

_WIDTHS = ("out_features", "out_channels", "hidden", "hidden_size", "patterns", "head_dim")
_FROM_INPUT = ("in_", "input_size", "num_features", "num_channels", "d_model", "features")
_FEW = {
    "kernel_size": (1, 2, 3, 3, 3, 3, 4, 5, 7),
    "stride": (1, 1, 2, 2, 3),
    "padding": (0, 1, 1, 1, 2, 3),
    "dilation": (1, 1, 2, 3),
    "output_padding": (0, 0, 1),
    "max_len": (17, 300),
    **dict.fromkeys(("num_layers", "steps", "expand", "mlp_ratio", "top_k"), (1, 2, 3)),
    **dict.fromkeys(("chunks", "upscale_factor", "scale_factor", "patch_size"), (1, 2, 2, 3, 4)),
    **dict.fromkeys(("heads", "kv_heads", "num_groups"), (1, 2, 2, 3, 4)),
    **dict.fromkeys(("index", "start", "stop"), (-3, -2, -1, 0, 1, 2, 5)),
}
_AXES = ("dim", "dim0", "dim1", "axis")
_LETTERS = "cdefghijklmnopqrstuvwxyz"


def guess_arguments(
    rng: Random, operator: Operator, shapes: Sequence[Sequence[Any]], large: bool
) -> dict[str, Any]:
    """Every argument that is needed, and some of the others. `shapes` are the operands'."""
    if operator.alias in _TOGETHER:
        return _TOGETHER[operator.alias](rng, shapes[0])
    share, arguments = rng.choice([0.1, 0.3, 0.6]), {}
    for name, arg in operator.args.items():
        is_needed = arg.required or arg.inferable or arg.kind == "ints"
        if name != operator.input_count and not name.startswith(_FROM_INPUT):
            value = _guess(rng, name, arg, shapes, large)
            if value is not None and (rng.random() < (0.97 if is_needed else share)):
                arguments[name] = value
    return arguments


def portable_arguments(operator: Operator, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the arguments that HNDL has."""
    return {name: each for name, each in arguments.items() if operator.args[name].since != OURS}


def _guess(rng: Random, name: str, arg: Arg, shapes: Sequence[Sequence[Any]], large: bool) -> Any:
    def integer() -> int:
        if name in _AXES and not arg.inferable and rng.random() < 0.8:
            return rng.randrange(1 - len(shapes[0]), len(shapes[0]))
        if name == "groups":
            return rng.choice([2, 3, 4, *(n for n in shapes[0][1:2] * 3 if isinstance(n, int))])
        is_width = name in _WIDTHS or name == "dim"
        return rng.choice(_FEW.get(name) or (WIDE if large and is_width else SMALL))

    if arg.choices:
        return rng.choice(arg.choices)
    if arg.words and rng.random() < 0.3:
        return rng.choice(arg.words)
    match arg.kind:
        case "bool":
            return rng.random() < 0.5
        case "float":
            usual = arg.default if isinstance(arg.default, float) else 0
            return usual * rng.choice([0.5, 2]) or rng.choice([-1.0, 0.25, 0.5, 2.0, 3.0])
        case "int":
            return integer()
        case "pair" | "triple":
            count = 2 if arg.kind == "pair" else 3
            return integer() if rng.random() < 0.6 else tuple(integer() for _ in range(count))
        case "ints":
            return _integers(rng, name, shapes[0])
    return _equation(rng, shapes) if name == "equation" else None


def _integers(rng: Random, name: str, shape: Sequence[Any]) -> tuple[int, ...]:
    rank = len(shape)
    if name == "dims":
        return tuple(rng.sample(range(1, rank), rank - 1))
    if name in ("padding", "amounts"):
        return tuple(rng.choices([0, 1, 1, 2, 3], k=2 * rng.randint(1, max(1, rank - 1))))
    if name == "size":
        return tuple(rng.choices(SMALL, k=max(1, rank - 2)))
    left, factors = math.prod(n for n in shape[1:] if isinstance(n, int)), []
    for _ in range(rng.randint(1, 3)):
        factors.append(rng.choice([n for n in range(1, 66) if left % n == 0]))
        left //= factors[-1]
    factors.insert(rng.randint(0, len(factors)), rng.choice([left, -1]))
    return tuple(factors)


def _equation(rng: Random, shapes: Sequence[Sequence[Any]]) -> str:
    """Axes of equal extent mostly share a letter."""
    extents: dict[str, Any] = {}
    terms = []
    for shape in shapes:
        term = "b"
        for extent in shape[1:]:
            alike = [k for k, n in extents.items() if k not in term and extent in (n, ...)]
            shares = alike and rng.random() < 0.8
            term += rng.choice(alike) if shares else _LETTERS[len(extents)]
            extents.setdefault(term[-1], extent)
        terms.append(term)
    kept = rng.sample(sorted(extents), rng.randint(0, min(3, len(extents))))
    return f"{','.join(terms)}->b{''.join(kept)}"


def guess_rearrangement(rng: Random, shape: Sequence[Any]) -> dict[str, Any]:
    """A pattern that splits some axes, then shuffles and joins the parts, with its lengths."""
    source, lengths = [], {}
    for name, extent in zip("b" + _LETTERS, shape, strict=False):
        source.append([name])
        if name != "b" and rng.random() < 0.5:
            divisors = [n for n in (1, 2, 3, 4) if not isinstance(extent, int) or extent % n == 0]
            lengths[f"{name}1"] = rng.choice(divisors)
            source[-1].insert(rng.randrange(2), f"{name}1")
    batch, *names = (name for group in source for name in group)
    rng.shuffle(names)
    result = [[batch]]
    for name in names:
        if len(result) == 8 or rng.random() < 0.3:
            result[-1].append(name)
        else:
            result.append([name])
    sides = (" ".join(f"({' '.join(group)})" for group in side) for side in (source, result))
    return {"pattern": " -> ".join(sides), **lengths}


def _rolling(rng: Random, shape: Sequence[Any]) -> dict[str, Any]:
    dims = rng.choices(range(-len(shape), len(shape)), k=rng.randint(1, 2))
    return {"shifts": tuple(rng.randint(-5, 5) for _ in dims), "dims": tuple(dims)}


# Operators whose arguments fit only if they are guessed together.
_TOGETHER = {"rearrange": guess_rearrangement, "roll": _rolling}
