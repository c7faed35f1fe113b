"""What an operator's `forward` is written against: tensors, composites, state and layers."""

from shapewright.ir.composites import composite, require
from shapewright.ir.composites.activations import (
    ACTIVATIONS,
    elu,
    gelu,
    gelu_tanh,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    mish,
    prelu,
    quick_gelu,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from shapewright.ir.composites.arithmetic import (
    DTYPES,
    clamp,
    convert,
    equal,
    floor,
    round_even,
    table,
)
from shapewright.ir.composites.convolution import conv, conv_transpose
from shapewright.ir.composites.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    l2_normalize,
    layer_norm,
    rms_norm,
)
from shapewright.ir.composites.pooling import adaptive_avg_pool, avg_pool, max_pool
from shapewright.ir.composites.positions import causal_conv, position_rows, positions
from shapewright.ir.composites.products import einsum, linear, matmul
from shapewright.ir.composites.recurrences import gru, linear_attention, lstm
from shapewright.ir.composites.resampling import pad_edges, resize
from shapewright.ir.composites.sampling import grid_sample
from shapewright.ir.composites.selection import argmax, first_maximum, take_along, top_k
from shapewright.ir.flops import count_flops as count_flops
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import (
    Tensor,
    arange,
    concat,
    contract,
    full,
    maximum,
    minimum,
    scalar,
    scan,
    scan_with_carries,
    stack,
    where,
)
from shapewright.ir.tensor import placeholder as placeholder
from shapewright.tensor import init
from shapewright.tensor.experts import run_experts
from shapewright.tensor.functional import asarray
from shapewright.tensor.init import Init
from shapewright.tensor.initialisation import initial_values as initial_values
from shapewright.tensor.layers import Conv, ConvTranspose, Dropout, Embedding, Layer, Linear
from shapewright.tensor.losses import binary_cross_entropy, cross_entropy
from shapewright.tensor.norm_layers import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from shapewright.tensor.tracing import State as State
from shapewright.tensor.tracing import Trace as Trace
from shapewright.tensor.tracing import (
    buffer,
    computed_buffer,
    parameter,
    scope,
    submodule,
)
from shapewright.tensor.tracing import trace as trace
from shapewright.tensor.training import attention, drop_path, dropout, randn_like
from shapewright.tensor.trees import tree_map

__all__ = [
    "ACTIVATIONS",
    "DTYPES",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "DType",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "Init",
    "InstanceNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "RMSNorm",
    "Tensor",
    "adaptive_avg_pool",
    "arange",
    "argmax",
    "asarray",
    "attention",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy",
    "buffer",
    "causal_conv",
    "clamp",
    "composite",
    "computed_buffer",
    "concat",
    "contract",
    "conv",
    "conv_transpose",
    "convert",
    "cross_entropy",
    "drop_path",
    "dropout",
    "einsum",
    "elu",
    "equal",
    "first_maximum",
    "floor",
    "full",
    "gelu",
    "gelu_tanh",
    "grid_sample",
    "group_norm",
    "gru",
    "hardsigmoid",
    "hardswish",
    "init",
    "instance_norm",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_attention",
    "log_softmax",
    "lstm",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "mish",
    "pad_edges",
    "parameter",
    "position_rows",
    "positions",
    "prelu",
    "quick_gelu",
    "randn_like",
    "relu",
    "require",
    "resize",
    "rms_norm",
    "round_even",
    "run_experts",
    "scalar",
    "scan",
    "scan_with_carries",
    "scope",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "stack",
    "submodule",
    "table",
    "take_along",
    "top_k",
    "tree_map",
    "where",
]


def __dir__() -> list[str]:
    return __all__
