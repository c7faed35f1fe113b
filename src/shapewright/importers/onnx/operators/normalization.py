"""Normalisations. Statistics are at least as precise as `stash_type` asks."""

from __future__ import annotations

from shapewright import tensor
from shapewright.importers.onnx.table import Site, operator
from shapewright.importers.onnx.tensors import dtype_of
from shapewright.importers.values import Value, broadcast, conform, equal, invalid
from shapewright.ir.composites.normalization import batch_moments
from shapewright.tensor import Tensor, where


def _vectors(x: Tensor, axis: int, *values: Value) -> list[Tensor]:
    """`x`, and then each value as a vector along one of its axes."""
    shape = list(x.shape)
    shape[axis] = values[0].tensor.flatten().shape[0]
    vectors = (conform(each.tensor.flatten(), [shape[axis]]).cast(x.dtype) for each in values)
    return [conform(x, shape), *vectors]


@operator("BatchNormalization", limits="the saved statistics of opsets before 14")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: Site,
) -> list[Tensor]:
    data = x.tensor.unsqueeze(1) if x.rank == 1 else x.tensor if spatial else x.tensor.flatten(1)
    data, gain, shift, *kept = _vectors(data, 1, scale, bias, mean, variance)
    is_training = training_mode or (node.opset < 14 and any(node.wanted[1:]))
    used = batch_moments(data) if is_training else kept
    result = tensor.batch_norm(data, used[0], used[1], gain, shift, eps=epsilon)
    pairs = zip(kept, used, strict=True) if is_training else ()
    running = (old * momentum + new * (1 - momentum) for old, new in pairs)
    return [_shaped_like(result, x), *(_shaped_like(each, mean) for each in running)]


def _shaped_like(result: Tensor, x: Value) -> Tensor:
    return result if result.rank == x.rank else result.reshape(x.tensor.shape)


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Tensor:
    data = x.tensor if x.rank <= 5 else x.tensor.flatten(2)
    return _shaped_like(tensor.instance_norm(*_vectors(data, 1, scale, bias), eps=epsilon), x)


@operator("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    node: Site,
) -> Tensor:
    channels = x.tensor.shape[x.axis(1)]
    if num_groups < 1 or not equal(channels % num_groups, 0):
        raise invalid(f"{x} can't be cut into {num_groups} groups")
    if node.opset < 21:  # These have one number for each group.
        shape = num_groups, channels // num_groups
        scale, bias = (
            Value(conform(each.tensor, [num_groups])[:, None].expand(shape))
            for each in (scale, bias)
        )
    return tensor.group_norm(*_vectors(x.tensor, 1, scale, bias), groups=num_groups, eps=epsilon)


def normalized(
    x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float, *, centred: bool
) -> Tensor:
    """A layer norm or an RMS norm over the axes from `axis` on."""
    norm = tensor.layer_norm if centred else tensor.rms_norm
    axis, affine = x.axis(axis), [scale, bias] if bias else [scale]
    rows, trailing = x.tensor.flatten(axis), x.shape[axis:]
    if all(v.rank == len(trailing) and all(map(equal, v.shape, trailing)) for v in affine):
        return _shaped_like(norm(*_vectors(rows, -1, *affine), eps=epsilon), x)
    plain, gain, *shift = broadcast(_shaped_like(norm(rows, eps=epsilon), x), *affine)
    return conform(
        sum((v.cast(plain.dtype) for v in shift), plain * gain.cast(plain.dtype)), x.shape
    )


def statistics(x: Value, axis: int, epsilon: float, *, centred: bool) -> tuple[Tensor, Tensor]:
    """The mean, and what `normalized` scales by."""
    axes = range(x.axis(axis), x.rank)
    mean = x.tensor.mean(axes, keepdim=True)
    deviations = x.tensor - mean if centred else x.tensor
    return mean, 1 / ((deviations**2).mean(axes, keepdim=True) + epsilon).sqrt()


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    """ONNX Runtime's optimiser writes it into files of opsets that have no schema for it."""
    result, stash = normalized(x, scale, bias, axis, epsilon, centred=True), dtype_of(stash_type)
    moments = statistics(x, axis, epsilon, centred=True)
    return Value.rounded(result, x.dtype), *(Value.rounded(each, stash) for each in moments)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    """The second name is ONNX Runtime's, in the default domain, and has the second result."""
    result = normalized(x, scale, None, axis, epsilon, centred=False)
    _, factor = statistics(x, axis, epsilon, centred=False)
    return Value.rounded(result, scale.dtype), Value.rounded(factor, dtype_of(stash_type))


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise invalid(f"p must be 1 or 2, not {p}")
    total = (abs(x.tensor) if p == 1 else x.tensor**2).sum(x.axis(axis), keepdim=True)
    return where(total <= 0, 0, x.tensor / (total if p == 1 else total.sqrt()))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value, *, axes: tuple[int, ...], epsilon: float = 1e-9
) -> Tensor:
    """Its function body subtracts two squares, which cancel for data that is far from zero."""
    folded = [x.axis(axis) for axis in axes] or None
    deviations = x.tensor - x.tensor.mean(folded, keepdim=True)
    return deviations / ((deviations**2).mean(folded, keepdim=True).sqrt() + epsilon)


@operator("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    squares = (x.tensor**2).pad({1: ((size - 1) // 2, size // 2)}).window(1, size).sum(-1)
    return x.tensor / (squares * (alpha / size) + bias) ** beta
