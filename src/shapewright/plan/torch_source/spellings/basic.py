"""PyTorch's spellings of activations, arithmetic, products and selection."""

from __future__ import annotations

import math
from collections.abc import Callable

from shapewright.ir.build.scalars import FLOAT32_MAX
from shapewright.ir.composites.declaration import Spelling
from shapewright.ir.tensor import Tensor


def _within_float32(template: str) -> Callable[..., str | None]:
    """A spelling that gives way to the decomposition where PyTorch would refuse a constant."""

    def spelling(x: Tensor, **constants: float) -> str | None:
        overflows = any(FLOAT32_MAX < abs(each) < math.inf for each in constants.values())
        return None if overflows else template

    return spelling


def _unless_keyed(template: str) -> Callable[..., str | None]:
    """PyTorch draws its own random numbers, which a key would have no say in."""
    return lambda x, key=None, **_: template if key is None else None


_DROP_PATH = """
def drop_path(x, p, scale_by_keep, training):
    if not training or p == 0:
        return x
    kept = x.new_empty([x.shape[0]] + [1] * (x.dim() - 1)).bernoulli_(1 - p)
    return x * (kept / (1 - p) if scale_by_keep and p < 1 else kept)
"""


_FLOAT16_MAX = 65504


def _clamp(x: Tensor, *, low: float, high: float) -> str:
    if not any(_FLOAT16_MAX < abs(end) < math.inf for end in (low, high)):
        return "{x}.clamp({low}, {high})"
    # PyTorch refuses a number that overflows the dtype of `x`, but takes it from a tensor.
    return "{x}.clamp(torch.tensor({low}, device={device}), torch.tensor({high}, device={device}))"


def _convert(x: Tensor, *, to: str) -> str:
    return "{x}.to({dtype})" if to == "compute" else f"{{x}}.to(torch.{to})"


def _einsum(*_: Tensor, terms: tuple[str, ...], result: str) -> str:
    return f"torch.einsum('{','.join(terms)}->{result}', {{operands}})"


SPELLINGS = {
    "relu": Spelling("F.relu({x})"),
    "leaky_relu": Spelling(_within_float32("F.leaky_relu({x}, {slope})")),
    "prelu": Spelling("F.prelu({x}, {slopes})"),
    "elu": Spelling(_within_float32("F.elu({x}, {alpha})")),
    "sigmoid": Spelling("torch.sigmoid({x})"),
    "silu": Spelling("F.silu({x})"),
    "gelu": Spelling("F.gelu({x})"),
    "gelu_tanh": Spelling("F.gelu({x}, approximate='tanh')"),
    "hardsigmoid": Spelling("F.hardsigmoid({x})"),
    "hardswish": Spelling("F.hardswish({x})"),
    "softplus": Spelling(_within_float32("F.softplus({x}, {beta}, {threshold})")),
    "mish": Spelling("F.mish({x})"),
    "softmax": Spelling("F.softmax({x}, {axis})"),
    "log_softmax": Spelling("F.log_softmax({x}, {axis})"),
    "dropout": Spelling(_unless_keyed("F.dropout({x}, {p}, self.training)")),
    "drop_path": Spelling(
        _unless_keyed("drop_path({x}, {p}, {scale_by_keep}, self.training)"), _DROP_PATH
    ),
    "randn_like": Spelling(
        _unless_keyed("(torch.randn_like({x}) if self.training else torch.zeros_like({x}))")
    ),
    "less_equal": Spelling("{a} <= {b}"),
    "equal": Spelling("{a} == {b}"),
    "absolute": Spelling("{x}.abs()"),
    "power": Spelling("{x} ** {exponent}"),
    "clamp": Spelling(_clamp),
    "floor": Spelling("{x}.floor()"),
    "round_even": Spelling("{x}.round()"),
    "mean": Spelling("{x}.mean({axes}, keepdim={keepdim})"),
    "table": Spelling("torch.tensor({values}, dtype=torch.float32, device={device})"),
    "convert": Spelling(_convert),
    "matmul": Spelling("{a} @ {b}"),
    "linear": Spelling("F.linear({x}, {weight}, {bias})"),
    "einsum": Spelling(_einsum),
    "argmax": Spelling("{x}.argmax({axis})"),
    "first_maximum": Spelling("{x}.max({axis})[0]"),
    "top_k": Spelling("{x}.topk({k})[1]"),
    "take_along": Spelling("{x}.gather({axis}, {indices})"),
    "random_bits": Spelling(None),
    "scatter_add": Spelling(None),
    "scatter_max": Spelling(None),
    "routed_linear": Spelling(None),
    "routed_gradient": Spelling(None),
    "running_counts": Spelling(None),
}
