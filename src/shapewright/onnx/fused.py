"""The composites that ONNX has an operator for.

A rule takes the composite's own parameters. If it gives None, the decomposition is translated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapewright.dims import Size
from shapewright.ir.composites.products import linear
from shapewright.ir.composites.spatial import pairs_by_axis, per_channel
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, concat, full
from shapewright.onnx.translation import Translation, Translator

Rule = Callable[..., Translation | None]
_Ints = tuple[int, ...]
_Sizes = tuple[Size, ...]


def _plainly(op: str, **fixed: Any) -> Rule:
    """For an operator that takes the composite's operands and attributes as they are."""
    return lambda graph, *operands, **attributes: graph.op(op, *operands, **attributes, **fixed)


def _are_fixed(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _pads(padding: _Sizes) -> _Sizes:
    """ONNX lists every axis's amount before, and then every amount after."""
    return padding[::2] + padding[1::2]


def _or_filled(vector: Tensor | None, like: Tensor, axis: int, *, value: float) -> Tensor:
    return full((like.shape[axis],), value, like.dtype) if vector is None else vector


def _clamp(graph: Translator, x: Tensor, *, low: float, high: float) -> Translation:
    return graph.op("Clip", x, graph.constant(low, x.dtype), graph.constant(high, x.dtype))


def _prelu(graph: Translator, x: Tensor, slopes: Tensor) -> Translation:
    return graph.op("PRelu", x, slopes if slopes.shape == (1,) else per_channel(slopes, x))


def _mean(graph: Translator, x: Tensor, *, axes: _Ints, keepdim: bool) -> Translation:
    return graph.op("ReduceMean", x, list(map(x.axis, axes)), keepdims=int(keepdim))


def _linear(graph: Translator, x: Tensor, weight: Tensor, bias: Tensor | None) -> Translation:
    if x.rank == 2 and x.dtype.is_float:  # ONNX Runtime has no Gemm of integers.
        return graph.op("Gemm", x, weight, bias, transB=1)
    product = graph.op("MatMul", x, weight.transpose(0, 1))
    return product if bias is None else graph.op("Add", product, bias)


def _routed_linear(
    graph: Translator, x: Tensor, chosen: Tensor, weights: Tensor, biases: Tensor | None
) -> Translation:
    """Every entry is applied, since gathering a matrix for each row would take far more memory."""
    every = linear(x, weights.flatten(0, 1), None if biases is None else biases.flatten())
    rows = every.reshape(-1, *weights.shape[:2])
    picked = graph.op("GatherND", rows, chosen.cast(DType.I64).reshape(-1, 1), batch_dims=1)
    return graph.op("Reshape", picked, (*chosen.shape, weights.shape[1]))


def _conv(
    graph: Translator, x: Tensor, *weights: Tensor | None, padding: _Sizes, **options: Any
) -> Translation | None:
    if not x.dtype.is_float:
        return None
    if not _are_fixed(padding):
        x, padding = x.pad(pairs_by_axis(x, padding)), (0,) * len(padding)
    return graph.op("Conv", x, *weights, pads=_pads(padding), **_spacing(**options))


def _conv_transpose(
    graph: Translator, *operands: Tensor | None, padding: _Ints, output_padding: _Ints, **rest: Any
) -> Translation | None:
    if any(extra >= step for extra, step in zip(output_padding, rest["stride"], strict=True)):
        return None
    margins: dict[str, Any] = {"pads": _pads(padding), "output_padding": output_padding}
    return graph.op("ConvTranspose", *operands, **margins, **_spacing(**rest))


def _spacing(stride: _Ints, dilation: _Ints, groups: int) -> dict[str, Any]:
    return {"strides": stride, "dilations": dilation, "group": groups}


def _pool(op: str) -> Rule:
    def rule(
        graph: Translator,
        x: Tensor,
        *,
        size: _Ints,
        stride: _Ints,
        padding: _Sizes,
        ceil_mode: bool,
        **flags: bool,
    ) -> Translation | None:
        # Runtimes disagree about the last window of ceil_mode, and refuse one that is all padding.
        pads = _pads(padding)
        is_plain = all(isinstance(n, int) and n < k for n, k in zip(pads, size * 2, strict=True))
        if ceil_mode or not is_plain:
            return None
        return graph.op(op, x, kernel_shape=size, strides=stride, pads=pads, **flags)

    return rule


def _adaptive_avg_pool(graph: Translator, x: Tensor, *, size: _Ints) -> Translation | None:
    return graph.op("GlobalAveragePool", x) if set(size) == {1} else None


def _layer_norm(
    graph: Translator, x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> Translation:
    return graph.op("LayerNormalization", x, _or_filled(weight, x, -1, value=1), bias, epsilon=eps)


def _instance_norm(
    graph: Translator, x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> Translation:
    affine = _or_filled(weight, x, 1, value=1), _or_filled(bias, x, 1, value=0)
    return graph.op("InstanceNormalization", x, *affine, epsilon=eps)


def _batch_norm(
    graph: Translator,
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    eps: float,
) -> Translation | None:
    if mean is None or variance is None:
        return None
    affine = _or_filled(weight, x, 1, value=1), _or_filled(bias, x, 1, value=0)
    return graph.op("BatchNormalization", x, *affine, mean, variance, epsilon=eps)


def _pad_edges(graph: Translator, x: Tensor, *, padding: _Sizes, mode: str) -> Translation:
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return graph.op("Pad", x, (0, 0, *padding[::2], 0, 0, *padding[1::2]), mode=mode)


def _resize(
    graph: Translator, x: Tensor, *, size: _Sizes, mode: str, align_corners: bool
) -> Translation | None:
    # Resize finds the nearest cell in floats, and so misses it for some ratios.
    if mode == "nearest" or x.rank != 4:
        return None
    grid = "align_corners" if align_corners else "half_pixel"
    shape = (*x.shape[:2], *size)
    return graph.op("Resize", x, None, None, shape, mode=mode, coordinate_transformation_mode=grid)


def _grid_sample(
    graph: Translator, x: Tensor, grid: Tensor, *, mode: str, **options: Any
) -> Translation | None:
    if mode == "bicubic":  # ONNX Runtime pads its taps otherwise than PyTorch.
        return None
    return graph.op("GridSample", x, grid, mode=mode.removeprefix("bi"), **options)


def _recurrence(op: str, gates: _Ints, **attributes: Any) -> Rule:
    """`gates` lists PyTorch's gates in ONNX's order."""

    def rule(graph: Translator, x: Tensor, *given: Any) -> Translation:
        width = given[1].shape[1]
        parts = [_or_filled(each, given[1], 0, value=0).chunk(len(gates), 0) for each in given]
        ih, hh, *biases = (concat([each[k] for k in gates], 0).unsqueeze(0) for each in parts)
        inputs = x.transpose(0, 1), ih, hh, concat(biases, 1)
        hidden = graph.op(op, *inputs, hidden_size=width, **attributes)
        return graph.op("Transpose", graph.op("Squeeze", hidden, [1]), perm=[1, 0, 2])

    return rule


FUSED: dict[str, Rule] = {
    "relu": _plainly("Relu"),
    "leaky_relu": lambda graph, x, slope: graph.op("LeakyRelu", x, alpha=slope),
    "prelu": _prelu,
    "elu": _plainly("Elu"),
    "sigmoid": _plainly("Sigmoid"),
    "gelu": _plainly("Gelu"),
    "gelu_tanh": _plainly("Gelu", approximate="tanh"),
    "hardsigmoid": _plainly("HardSigmoid", alpha=1 / 6),
    "hardswish": _plainly("HardSwish"),
    "mish": _plainly("Mish"),
    "softmax": _plainly("Softmax"),
    "log_softmax": _plainly("LogSoftmax"),
    "less_equal": _plainly("LessOrEqual"),
    "equal": _plainly("Equal"),
    "absolute": _plainly("Abs"),
    "clamp": _clamp,
    "floor": _plainly("Floor"),
    "round_even": _plainly("Round"),
    "mean": _mean,
    "table": lambda graph, values: graph.constant(values, DType.F32),
    "matmul": _plainly("MatMul"),
    "linear": _linear,
    "routed_linear": _routed_linear,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _pool("MaxPool"),
    "avg_pool": _pool("AveragePool"),
    "adaptive_avg_pool": _adaptive_avg_pool,
    "layer_norm": _layer_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    "pad_edges": _pad_edges,
    "resize": _resize,
    "grid_sample": _grid_sample,
    "argmax": _plainly("ArgMax", keepdims=0),
    "top_k": lambda graph, x, k: graph.op("TopK", x, [k], results=2).result(1),
    "take_along": _plainly("GatherElements"),
    "lstm": _recurrence("LSTM", (0, 3, 1, 2)),
    "gru": _recurrence("GRU", (1, 0, 2), linear_before_reset=1),
}
