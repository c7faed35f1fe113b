"""Layers with state. Making one declares its state, and calling it applies it.

In PyTorch each is the stock module of its kind wherever one does the job, so that tools which look
for `nn.Linear` or `nn.BatchNorm2d` find it.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from shapewright.diagnostics import ShapewrightError
from shapewright.dims import Size
from shapewright.ir.composites import convolution, normalization, products
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor
from shapewright.tensor import init
from shapewright.tensor.init import Init
from shapewright.tensor.spectral import spectral_class
from shapewright.tensor.tracing import (
    State,
    StockModule,
    TracedModule,
    buffer,
    call_module,
    drawn_anew,
    fixed_size,
    join_path,
    parameter,
    recorder,
    rooted_at,
    trace_module,
)
from shapewright.tensor.training import dropout, training

ZEROS, ONES = init.constant(0), init.constant(1)

PerAxis = int | Sequence[int]
Padding = Size | Sequence[Size | tuple[Size, Size]]


class Layer(ABC):
    """A function of one tensor, with the state under `path`."""

    weight: Tensor | None = None
    bias: Tensor | None = None

    def __init__(self, path: str) -> None:
        self._path = path
        self._located = recorder().locate(path)
        self._defaults: list[State] = []
        self._is_stock = False
        self._spectral_axis: int | None = None

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """What the layer computes."""

    def __call__(self, x: Tensor) -> Tensor:
        current, result = recorder(), self.forward(x)
        if not current.keeps_modules:
            return result
        if not self._is_stock:
            if (TracedModule, self._located) in current.members:
                return result
            with rooted_at(self._located):
                trace_module(type(self).__name__, lambda given: self.forward(given["x"]), {"x": x})
        return call_module(self._located, [x], [(result.dtype, result.shape)])[0]

    def _parameter(self, name: str, shape: Sequence[Size], start: Init) -> Tensor:
        return self._noted(name, parameter(join_path(self._path, name), shape, start))

    def _buffer(
        self, name: str, shape: Sequence[Size], start: Init, dtype: DType = DType.F32
    ) -> Tensor:
        return self._noted(name, buffer(join_path(self._path, name), shape, start, dtype))

    def _noted(self, name: str, tensor: Tensor) -> Tensor:
        state = recorder().members[State, join_path(self._located, name)]
        assert isinstance(state, State)
        self._defaults.append(state)
        return tensor

    def _stock(
        self, class_name: str, *values: Any, starts_alike: bool = True, **named: Any
    ) -> None:
        """Say that `nn.<class_name>(*values, **named)` is this layer, state included."""
        if not self._is_stock and (StockModule, self._located) in recorder().members:
            raise ShapewrightError("E_REGISTRY", f"two layers have the path {self._path!r}")
        self._is_stock = True
        text = ", ".join([*map(repr, values), *(f"{key}={each!r}" for key, each in named.items())])
        provided = frozenset(self._defaults if starts_alike else ())
        name, source = f"nn.{class_name}", ""
        if self._spectral_axis is not None:
            name, source = spectral_class(class_name, self._spectral_axis)
        recorder().add(StockModule(self._located, name, text, provided, source))


class _Weighted(Layer):
    """A layer with a weight of two or more axes, and perhaps a bias."""

    weight: Tensor

    def _declare(
        self,
        shape: Sequence[Size],
        *,
        out_axis: int,
        bias_size: Size | None,
        spectral_norm: bool,
        starts: tuple[Init, Init] | None = None,
    ) -> None:
        extents = [fixed_size(size, join_path(self._path, "weight")) for size in shape]
        bound = 1 / math.sqrt(math.prod(extents[1:]))
        weight_start, bias_start = starts or (init.uniform(a=-bound, b=bound),) * 2
        name = "parametrizations.weight.original" if spectral_norm else "weight"
        self.weight = self._parameter(name, extents, weight_start)
        if bias_size is not None:
            self.bias = self._parameter("bias", (bias_size,), bias_start)
        if spectral_norm:
            self._spectral_axis = out_axis
            rows = extents[out_axis]
            left = self._buffer("parametrizations.weight.0._u", (rows,), init.normal())
            refined = Init("singular_vectors", (("axis", out_axis),))
            columns = (math.prod(extents) // rows,)
            right = self._buffer("parametrizations.weight.0._v", columns, refined)
            if step := training(self._located):
                vectors = normalization.power_iteration(self.weight, step.latest(right), out_axis)
                left, right = map(step.assign, (left, right), vectors)
            self.weight = normalization.spectral_normalize(self.weight, left, right, axis=out_axis)


class Linear(_Weighted):
    """`x @ weight.T + bias`.

    `equalized` stores unit-variance weights and scales them at each use. `zero` starts at zero.
    """

    def __init__(
        self,
        path: str,
        in_features: Size,
        out_features: Size,
        *,
        bias: bool = True,
        equalized: bool = False,
        spectral_norm: bool = False,
        zero: bool = False,
    ) -> None:
        super().__init__(path)
        self._declare(
            (out_features, in_features),
            out_axis=0,
            bias_size=out_features if bias else None,
            spectral_norm=spectral_norm,
            starts=(ZEROS, ZEROS) if zero else (init.normal(), ZEROS) if equalized else None,
        )
        if equalized:
            self.weight = self.weight * (1 / math.sqrt(fixed_size(in_features, path)))
        elif not (spectral_norm and zero):
            self._stock("Linear", in_features, out_features, bias=bias, starts_alike=not zero)

    def forward(self, x: Tensor) -> Tensor:
        return products.linear(x, self.weight, self.bias)


class _Convolution(_Weighted):
    def _configure(
        self, rank: int, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
    ) -> None:
        amounts = padding if isinstance(padding, Sequence) else [padding] * rank
        pairs = [each if isinstance(each, Sequence) else (each, each) for each in amounts]
        self._options: dict[str, Any] = {
            "stride": _per_axis(stride, rank),
            "padding": tuple(amount for pair in pairs for amount in pair),
            "dilation": _per_axis(dilation, rank),
            "groups": groups,
        }

    def _stock_if_symmetric(self, class_name: str, *sizes: Any) -> None:
        before, after = self._options["padding"][::2], self._options["padding"][1::2]
        is_symmetric = before == after and all(isinstance(amount, int) for amount in before)
        if is_symmetric or self._spectral_axis is not None:
            options: dict[str, Any] = self._options | {"bias": self.bias is not None}
            options["padding"] = before if is_symmetric else 0
            self._stock(f"{class_name}{len(before)}d", *sizes, **options)
            self._is_stock = is_symmetric  # Or else a subclass keeps `weight`, but not `forward`.


class Conv(_Convolution):
    """A convolution over as many axes as `kernel_size` has entries.

    `padding` is one amount, or for each axis an amount or a `(before, after)` pair.
    """

    def __init__(
        self,
        path: str,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sequence[int],
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        spectral_norm: bool = False,
    ) -> None:
        super().__init__(path)
        self._configure(len(kernel_size), stride, padding, dilation, groups)
        self._declare(
            (out_channels, in_channels // groups, *kernel_size),
            out_axis=0,
            bias_size=out_channels if bias else None,
            spectral_norm=spectral_norm,
        )
        self._stock_if_symmetric("Conv", in_channels, out_channels, tuple(kernel_size))

    def forward(self, x: Tensor) -> Tensor:
        return convolution.conv(x, self.weight, self.bias, **self._options)


class ConvTranspose(_Convolution):
    """A transposed convolution. `padding`, given as for `Conv`, is cropped from the result."""

    def __init__(
        self,
        path: str,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sequence[int],
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        spectral_norm: bool = False,
    ) -> None:
        super().__init__(path)
        self._configure(len(kernel_size), stride, padding, dilation, groups)
        self._options["output_padding"] = _per_axis(output_padding, len(kernel_size))
        self._declare(
            (in_channels, out_channels // groups, *kernel_size),
            out_axis=1,
            bias_size=out_channels if bias else None,
            spectral_norm=spectral_norm,
        )
        self._stock_if_symmetric("ConvTranspose", in_channels, out_channels, tuple(kernel_size))

    def forward(self, x: Tensor) -> Tensor:
        return convolution.conv_transpose(x, self.weight, self.bias, **self._options)


class Embedding(Layer):
    """Rows of a table, by integer id."""

    weight: Tensor

    def __init__(self, path: str, count: Size, width: Size) -> None:
        super().__init__(path)
        self.weight = self._parameter("weight", (count, width), init.normal())
        self._stock("Embedding", count, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight.gather(x)


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales up the others."""

    def __init__(self, path: str, p: float) -> None:
        super().__init__(path)
        self._p = p
        self._stock("Dropout", float(p))

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, p=self._p) if self._p else x

    def __call__(self, x: Tensor) -> Tensor:
        return drawn_anew(super().__call__, x)


def _per_axis(value: PerAxis, rank: int) -> tuple[int, ...]:
    return (value,) * rank if isinstance(value, int) else tuple(value)
