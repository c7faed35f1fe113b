"""How state starts out, as plain data. The schemes mean what they do in `torch.nn.init`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.build.scalars import FLOAT32_MAX, scalar_of
from shapewright.ir.nodes import DType, Shape

MATRIX_SCHEMES = frozenset(
    ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal")
)

GAINS: Mapping[str, float] = {
    "linear": 1.0,
    **{f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "leaky_relu": math.sqrt(2),  # At slope 0.
    "selu": 0.75,
}


@dataclass(frozen=True, slots=True)
class Init:
    """A kind of initial value, with its options."""

    kind: str
    options: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.kind if name == "kind" else dict(self.options)[name]

    def to_json(self) -> float | dict[str, Any]:
        """The form that a saved plan has: a number, or the kind and its options."""
        if self.kind == "constant":
            return float(self["value"])
        return {"kind": self.kind, **dict(self.options)}


def constant(value: float) -> Init:
    """Every element is `value`."""
    return _with_numbers("constant", value=value)


def normal(*, mean: float = 0.0, std: float = 1.0) -> Init:
    """Draws from a normal distribution."""
    init = _with_numbers("normal", mean=mean, std=std)
    _require(std >= 0, "normal's std can't be negative")
    return init


def uniform(*, a: float = 0.0, b: float = 1.0) -> Init:
    """Draws evenly between `a` and `b`."""
    init = _with_numbers("uniform", a=a, b=b)
    _require(a <= b, "uniform needs a <= b")
    _require(init["b"] - init["a"] <= FLOAT32_MAX, "uniform needs b - a to fit in float32")
    return init


def truncated_normal(
    *, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Init:
    """Draws from the part of a normal distribution that lies between `a` and `b`."""
    init = _with_numbers("truncated_normal", mean=mean, std=std, a=a, b=b)
    is_sound = init["std"] > 0 and init["a"] < init["b"]  # Once rounded to float32.
    _require(is_sound, "truncated_normal needs a positive std, and a < b")
    return init


def xavier_uniform(*, gain: float = 1.0) -> Init:
    """Uniform draws of variance `2 * gain**2 / (fan_in + fan_out)`."""
    return _with_gain("xavier_uniform", gain)


def xavier_normal(*, gain: float = 1.0) -> Init:
    """Normal draws of variance `2 * gain**2 / (fan_in + fan_out)`."""
    return _with_gain("xavier_normal", gain)


def orthogonal(*, gain: float = 1.0) -> Init:
    """A random matrix with orthonormal rows or columns, times `gain`."""
    return _with_numbers("orthogonal", gain=gain)


def kaiming_uniform(
    *, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Init:
    """Uniform draws that keep the variance through `nonlinearity`, whose slope is `a`."""
    return _kaiming("kaiming_uniform", a, mode, nonlinearity)


def kaiming_normal(
    *, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Init:
    """Normal draws that keep the variance through `nonlinearity`, whose slope is `a`."""
    return _kaiming("kaiming_normal", a, mode, nonlinearity)


SCHEMES: Mapping[str, Callable[..., Init]] = {
    "normal": normal,
    "uniform": uniform,
    "truncated_normal": truncated_normal,
    "xavier_uniform": xavier_uniform,
    "xavier_normal": xavier_normal,
    "kaiming_uniform": kaiming_uniform,
    "kaiming_normal": kaiming_normal,
    "orthogonal": orthogonal,
}


def from_json(value: object) -> Init:
    """Read an override: a number, a scheme, or a scheme's mapping."""
    if isinstance(value, Init):
        return value
    if not isinstance(value, Mapping):
        return _with_numbers("constant", value=value)
    options = dict(value)
    kind = options.pop("kind", None)
    _require(isinstance(kind, str) and kind in SCHEMES, f"there is no initialiser {kind!r}")
    known = SCHEMES[kind].__kwdefaults__ or {}
    for name in options:
        _require(name in known, f"{kind} takes {', '.join(known)}, not {name!r}")
    return SCHEMES[kind](**options)


def check_fits(init: Init, shape: Shape, path: str) -> None:
    """Refuse a scheme for matrices on a vector or a scalar."""
    _require(
        init.kind not in MATRIX_SCHEMES or len(shape) >= 2,
        f"{init.kind} needs a parameter with two or more axes, but {path} is {list(shape)}",
    )


def _with_numbers(kind: str, **options: object) -> Init:
    return Init(kind, tuple((name, _number(kind, name, value)) for name, value in options.items()))


def _number(kind: str, name: str, value: object) -> float:
    number = checked_number(f"{kind}'s {name}", value, float, code="E_INITIALIZATION")
    rounded = float(scalar_of(number, DType.F32))
    _require(
        math.isfinite(rounded), f"{kind}'s {name} must be finite in float32, not {value!r:.60}"
    )
    return rounded


def _with_gain(kind: str, gain: float) -> Init:
    init = _with_numbers(kind, gain=gain)
    _require(gain >= 0, f"{kind}'s gain can't be negative")
    return init


def _kaiming(kind: str, a: float, mode: str, nonlinearity: str) -> Init:
    _require(mode in ("fan_in", "fan_out"), f"{kind}'s mode must be fan_in or fan_out")
    _require(nonlinearity in tuple(GAINS), f"{kind}'s nonlinearity is one of {', '.join(GAINS)}")
    options = ("a", _number(kind, "a", a)), ("mode", mode), ("nonlinearity", nonlinearity)
    return Init(kind, options)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ShapewrightError("E_INITIALIZATION", message)
