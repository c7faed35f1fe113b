"""The gradient rules of convolutions and pools, against PyTorch's autograd."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support.backends import assert_close
from support.traced import placeholders, random

import shapewright.tensor as st
from shapewright.dims import symbol
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.native import run_program

B, T = symbol("B"), symbol("T")
BOTH = (interpret, lambda *given: run_program(*given, numerics="fast", threads=1))


def gradient_program(function, inputs):
    """The gradient of each input, given that of the result as the input `g`."""
    result = function(*inputs.values())
    g = st.placeholder("g", result.shape)
    nodes = {name: tensor.node for name, tensor in inputs.items()}
    shares = gradients((result * g).sum().node, list(nodes.values()))
    return Program(nodes | {"g": g.node}, {f"d{x}": s for x, s in zip(nodes, shares, strict=True)})


def assert_same_gradients(ours, theirs, *arrays, shapes=None, runners=(interpret,)):
    tensors = [torch.from_numpy(array).requires_grad_() for array in arrays]
    result = theirs(*tensors)
    g = random(*result.shape, seed=9)
    expected = torch.autograd.grad(result, tensors, torch.from_numpy(g))
    inputs = placeholders(arrays, shapes)
    program = gradient_program(ours, inputs)
    for run in runners:
        actual = run(program, dict(zip(inputs, arrays, strict=True)) | {"g": g})
        for (name, share), wanted in zip(actual.items(), expected, strict=True):
            assert_close(share, wanted, name)


@pytest.mark.parametrize("length", [8, T])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), list(itertools.product((1, 2, 3), (1, 2, 3), (1, 2)))
)
def test_convolutions_over_one_axis(size, stride, dilation, length):
    for padding, extra in (((0, 0), max(stride, dilation) - 1), ((3, 1), 0)):
        options = {"stride": (stride,), "padding": padding, "dilation": (dilation,), "groups": 2}

        def transposed(x, weight, bias, padding=padding, extra=extra):
            whole = F.conv_transpose1d(x, weight, bias, stride, 0, extra, 2, dilation)
            return whole[..., padding[0] : whole.shape[2] - padding[1]]

        assert_same_gradients(
            lambda *tensors, o=options: st.conv(*tensors, **o),
            lambda x, *rest, p=padding: F.conv1d(F.pad(x, p), *rest, stride, 0, dilation, 2),
            *(random(2, 4, 8), random(6, 2, size), random(6)),
            shapes=[(B, 4, length), (6, 2, size), (6,)],
        )
        assert_same_gradients(
            lambda *tensors, o=options, e=extra: st.conv_transpose(
                *tensors, output_padding=(e,), **o
            ),
            transposed,
            *(random(2, 4, 8), random(4, 3, size), random(6)),
            shapes=[(B, 4, length), (4, 3, size), (6,)],
        )


@pytest.mark.parametrize(
    ("size", "stride", "padding", "groups"),
    [(3, 1, 1, 1), (3, 2, 1, 1), (1, 2, 0, 1), (2, 2, 0, 1), (4, 2, 1, 2), (3, 2, 1, 4)],
)
def test_the_convolutions_of_image_models_in_native_code(size, stride, padding, groups):
    options = {"stride": (stride,) * 2, "padding": (padding,) * 4, "dilation": (1, 1)}
    arrays = random(2, 4, 7, 8), random(4, 4 // groups, size, size)
    assert_same_gradients(
        lambda x, w: st.conv(x, w, groups=groups, **options),
        lambda x, w: F.conv2d(x, w, None, stride, padding, 1, groups),
        *arrays,
        runners=BOTH,
    )
    assert_same_gradients(
        lambda x, w: st.conv_transpose(x, w, groups=groups, output_padding=(0, 0), **options),
        lambda x, w: F.conv_transpose2d(x, w, None, stride, padding, 0, groups),
        *arrays,
        runners=BOTH,
    )


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (4, 2, 1), (2, 2, 0)])
def test_each_gradient_of_a_convolution_costs_what_it_does(size, stride, padding):
    def convolve(x, weight):
        return st.conv(x, weight, stride=(stride,) * 2, padding=(padding,) * 4, dilation=(1, 1))

    inputs = placeholders([random(2, 3, 8, 8), random(5, 3, size, size)])
    forward = st.count_flops([convolve(*inputs.values()).node])
    for share in gradient_program(convolve, inputs).outputs.values():
        assert st.count_flops([share]) == forward


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [
        ((2, 2), (2, 2), (0, 0)),
        ((3, 3), (2, 2), (1, 1)),
        ((3, 2), (1, 3), (1, 1)),
        ((5, 1), (3, 1), (2, 0)),
        ((4,), (2,), (0,)),
        ((2, 3, 2), (1, 2, 2), (1, 0, 0)),
    ],
)
def test_pools_with_ties(size, stride, padding, ceil_mode):
    rank = len(size)
    x = np.round(random(2, 2, *(7, 8, 5)[:rank]))
    options = {"size": size, "stride": stride, "ceil_mode": ceil_mode}
    options["padding"] = [amount for amount in padding for _ in "ab"]
    largest, mean = getattr(F, f"max_pool{rank}d"), getattr(F, f"avg_pool{rank}d")
    shapes = [(B, 2, T, *x.shape[3:])] if ceil_mode else None
    assert_same_gradients(
        lambda x: st.max_pool(x, **options),
        lambda x: largest(x, size, stride, padding, 1, ceil_mode),
        x,
        shapes=shapes,
        runners=BOTH,
    )
    for counted in (False, True):
        assert_same_gradients(
            lambda x, c=counted: st.avg_pool(x, count_include_pad=c, **options),
            lambda x, c=counted: mean(x, size, stride, padding, ceil_mode, c),
            x,
            shapes=shapes,
            runners=BOTH,
        )


def test_a_max_pools_gradient_finds_nan_and_avoids_padding():
    x = np.float32([[[-math.inf, -math.inf, 1, math.nan, 2, 3]]])
    assert_same_gradients(
        lambda x: st.max_pool(x, size=(3,), stride=(2,), padding=(1, 1)),
        lambda x: F.max_pool1d(x, 3, 2, 1),
        x,
        runners=BOTH,
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(mode, padding):
    assert_same_gradients(
        lambda x, grid: st.grid_sample(x, grid, mode=mode, padding_mode=padding),
        lambda x, grid: F.grid_sample(x, grid, mode, padding, False),
        *(random(2, 2, 3, 4), random(2, 3, 5, 2)),
    )


def test_a_gradient_reaches_an_operand_that_is_itself_a_reshape():
    assert_same_gradients(
        lambda x: st.adaptive_avg_pool(x.reshape(2, 1, 6), size=(3,)),
        lambda x: F.adaptive_avg_pool1d(x.reshape(2, 1, 6), 3),
        random(3, 4),
    )


@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (1, 0, 2, 1)])
@pytest.mark.parametrize("stride", [(1, 1), (1, 2)])
def test_a_convolution_that_leaves_few_rows(padding, stride):
    assert_same_gradients(
        lambda x, weight: st.conv(x, weight, stride=stride, padding=padding, dilation=(1, 1)),
        lambda x, weight: F.conv2d(F.pad(x, (*padding[2:], *padding[:2])), weight, None, stride),
        *(random(2, 3, 7, 8), random(4, 3, 5, 3)),
        runners=BOTH,
    )
