"""For each composite: a call of it, the same in plain PyTorch, and the operands' shapes."""

import torch
import torch.nn.functional as F  # noqa: N812
from support.sequence_samples import SEQUENCE_SAMPLES

import shapewright.tensor as st
from shapewright.ir.composites.normalization import spectral_normalize
from shapewright.ir.composites.randomness import random_bits
from shapewright.ir.composites.scattering import scatter_add, scatter_max

IMAGE = (2, 4, 5, 6)
WINDOWS = {"size": (3, 2), "stride": (2, 1), "padding": (1, 1, 0, 0)}
CONV = {"stride": (2, 1), "padding": (1, 1, 0, 0), "dilation": (1, 2), "groups": 2}


def pointwise(ours, theirs):
    return lambda x: ours(x * 4), lambda x: theirs(x * 4), (5, 40)


SAMPLES = {
    **SEQUENCE_SAMPLES,
    "absolute": pointwise(abs, abs),
    "clamp": pointwise(lambda x: st.clamp(x, low=-1, high=2), lambda x: x.clamp(-1, 2)),
    "convert": pointwise(lambda x: st.convert(x, to="int32"), lambda x: x.int()),
    "randn_like": pointwise(st.randn_like, lambda x: x * 0),
    "drop_path": pointwise(lambda x: st.drop_path(x, p=0.5), lambda x: x),
    "dropout": pointwise(lambda x: st.dropout(x, p=0.5), lambda x: x),
    "elu": pointwise(lambda x: st.elu(x, alpha=0.5), lambda x: F.elu(x, 0.5)),
    "equal": pointwise(lambda x: st.equal(st.relu(x), x), lambda x: x >= 0),
    "floor": pointwise(st.floor, torch.floor),
    "gelu": pointwise(st.gelu, F.gelu),
    "gelu_tanh": pointwise(st.gelu_tanh, lambda x: F.gelu(x, approximate="tanh")),
    "hardsigmoid": pointwise(st.hardsigmoid, F.hardsigmoid),
    "hardswish": pointwise(st.hardswish, F.hardswish),
    "leaky_relu": pointwise(lambda x: st.leaky_relu(x, slope=0.2), lambda x: F.leaky_relu(x, 0.2)),
    "less_equal": pointwise(lambda x: st.floor(x) <= 1, lambda x: x < 2),
    "log_softmax": pointwise(lambda x: st.log_softmax(x, axis=1), lambda x: x.log_softmax(1)),
    "mish": pointwise(st.mish, F.mish),
    "power": pointwise(lambda x: x**5 + abs(x) ** -1.5, lambda x: x**5 + abs(x) ** -1.5),
    "relu": pointwise(st.relu, F.relu),
    "round_even": pointwise(
        lambda x: st.round_even(st.floor(x) / 4), lambda x: (x.floor() / 4).round()
    ),
    "sigmoid": pointwise(st.sigmoid, torch.sigmoid),
    "silu": pointwise(st.silu, F.silu),
    "softmax": pointwise(lambda x: st.softmax(x, axis=0), lambda x: x.softmax(0)),
    "softplus": pointwise(
        lambda x: st.softplus(x, beta=2, threshold=3), lambda x: F.softplus(x, 2, 3)
    ),
    "mean": (lambda x: x.mean((1, -1)), lambda x: x.mean((1, -1)), IMAGE),
    "table": (
        lambda x: x * st.table(values=(0.5, -2)),
        lambda x: x * torch.tensor([0.5, -2]),
        (2,),
    ),
    "prelu": (st.prelu, F.prelu, IMAGE, (4,)),
    "einsum": (
        lambda *tensors: st.einsum(*tensors, terms=("bijx", "jk", "kbl"), result="bli"),
        lambda *tensors: torch.einsum("bijx,jk,kbl->bli", *tensors),
        *(IMAGE, (5, 3), (3, 2, 7)),
    ),
    "random_bits": (
        lambda x: (random_bits(st.argmax(x * 0, axis=0), shape=(2,)) % 2**16).cast(x.dtype),
        lambda x: torch.tensor([0xCDAF, 0x65F4], dtype=x.dtype),
        (3,),
    ),
    "matmul": (st.matmul, torch.matmul, (2, 1, 3, 4), (5, 4, 6)),
    "linear": (st.linear, F.linear, (2, 3, 4), (5, 4), (5,)),
    "conv": (
        lambda *tensors: st.conv(*tensors, **CONV),
        lambda *tensors: F.conv2d(*tensors, (2, 1), (1, 0), (1, 2), 2),
        *(IMAGE, (6, 2, 3, 2), (6,)),
    ),
    "conv_transpose": (
        lambda *tensors: st.conv_transpose(*tensors, output_padding=(1, 0), **CONV),
        lambda *tensors: F.conv_transpose2d(*tensors, (2, 1), (1, 0), (1, 0), 2, (1, 2)),
        *(IMAGE, (4, 3, 3, 2), (6,)),
    ),
    "max_pool": (
        lambda x: st.max_pool(x, **WINDOWS),
        lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0)),
        IMAGE,
    ),
    "avg_pool": (
        lambda x: st.avg_pool(x, **WINDOWS),
        lambda x: F.avg_pool2d(x, (3, 2), (2, 1), (1, 0)),
        IMAGE,
    ),
    "adaptive_avg_pool": (
        lambda x: st.adaptive_avg_pool(x, size=(7, 3)),
        lambda x: F.adaptive_avg_pool2d(x, (7, 3)),
        IMAGE,
    ),
    "pad_edges": (
        lambda x: st.pad_edges(x, padding=(1, 2, 0, 3), mode="reflect"),
        lambda x: F.pad(x, (0, 3, 1, 2), "reflect"),
        IMAGE,
    ),
    "resize": (
        lambda x: st.resize(x, size=(10, 4), mode="cubic"),
        lambda x: F.interpolate(x, (10, 4), mode="bicubic"),
        IMAGE,
    ),
    "grid_sample": (
        lambda x, grid: st.grid_sample(x, grid, mode="bilinear", padding_mode="reflection"),
        lambda x, grid: F.grid_sample(x, grid, "bilinear", "reflection", False),
        *(IMAGE, (2, 3, 4, 2)),
    ),
    "layer_norm": (
        lambda x, bias: st.layer_norm(x, None, bias, eps=0.1),
        lambda x, bias: F.layer_norm(x, (6,), None, bias, 0.1),
        *(IMAGE, (6,)),
    ),
    "rms_norm": (
        lambda x, weight: st.rms_norm(x, weight, eps=0.1),
        lambda x, weight: F.rms_norm(x, (6,), weight, 0.1),
        *(IMAGE, (6,)),
    ),
    "l2_normalize": (
        lambda x: st.l2_normalize(x, axis=1, eps=1.5),
        lambda x: F.normalize(x, dim=1, eps=1.5),
        IMAGE,
    ),
    "group_norm": (
        lambda *tensors: st.group_norm(*tensors, groups=2, eps=0.1),
        lambda x, *affine: F.group_norm(x, 2, *affine, 0.1),
        *(IMAGE, (4,), (4,)),
    ),
    "instance_norm": (
        lambda *tensors: st.instance_norm(*tensors, eps=0.1),
        lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias, eps=0.1),
        *(IMAGE, (4,), (4,)),
    ),
    "batch_norm": (
        lambda x, mean, root, *affine: st.batch_norm(x, mean, root * root, *affine, eps=0.1),
        lambda x, mean, root, *affine: F.batch_norm(x, mean, root * root, *affine, eps=0.1),
        *(IMAGE, (4,), (4,), (4,), (4,)),
    ),
    "spectral_normalize": (
        lambda *tensors: spectral_normalize(*tensors, axis=1),
        lambda weight, u, v: weight / torch.einsum("ijk,j,ik", weight, u, v.view(2, 4)),
        *((2, 3, 4), (3,), (8,)),
    ),
    "argmax": (lambda x: st.argmax(st.floor(x), axis=1), lambda x: x.floor().argmax(1), IMAGE),
    "top_k": (lambda x: st.top_k(x, k=3), lambda x: x.topk(3).indices, IMAGE),
    "scatter_add": (
        lambda x: scatter_add(x, st.argmax(x, axis=1), rows=3),
        lambda x: torch.zeros(3, 3).index_add(0, x.argmax(1), x),
        (7, 3),
    ),
    "scatter_max": (
        lambda x: scatter_max(x, st.argmax(x, axis=1), rows=3),
        lambda x: torch.zeros(3, 3).scatter_reduce(0, x.argmax(1, True).expand(7, 3), x, "amax"),
        (7, 3),
    ),
    "take_along": (
        lambda x: st.take_along(x, st.argmax(x, axis=1).unsqueeze(1), axis=1),
        lambda x: x.amax(1, keepdim=True),
        IMAGE,
    ),
    "attention": (
        lambda *tensors: st.attention(*tensors, scale=0.5, causal=True),
        lambda *tensors: F.scaled_dot_product_attention(
            *tensors, scale=0.5, is_causal=True, enable_gqa=True
        ),
        *((2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 6)),
    ),
}
