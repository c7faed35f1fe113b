"""Each rewrite is really applied, and gives what the interpreter gives without it."""

import numpy as np
import pytest
from support.native import agree, kernels_of, tensors

from shapewright import tensor as st
from shapewright.compiler.kernels.kernel import (
    Band,
    Nest,
    extent,
    fills_constant,
    kernels_in,
    usual,
)
from shapewright.dims import Expr
from shapewright.ir.composites.scattering import scatter_add
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, arange, scan, where
from shapewright.native import run_program
from shapewright.runtime import TARGETS


def conv(x, w, padding=0, dilation=None):
    ones = (1,) * (x.rank - 2)
    return st.conv(x, w, stride=ones, padding=(padding,) * 2 * len(ones), dilation=dilation or ones)


def weight_gradient(x, w, g):
    return Tensor(gradients((conv(x, w, 1) * g).sum().node, [w.node])[0])


def multiply_adds(program, target=None):
    items = kernels_of(program, target)
    contractions = (kernel for kernel in kernels_in(items) if kernel.factors)
    return sum(usual(*kernel.axes, *kernel.reduction_axes) for kernel in contractions)


WINOGRAD = {
    "ragged tiles": (lambda x, w: st.relu(conv(x, w, 1)) + x, [(1, 48, 14, 9)], [(48, 48, 3, 3)]),
    "no padding": (conv, [(2, 64, 11, 12)], [(50, 64, 3, 3)]),
    "five taps": (lambda x, w: conv(x, w, 2), [(1, 48, 10, 9)], [(48, 48, 5, 5)]),
    "one axis": (lambda x, w: conv(x, w, 3), [(1, 64, 90)], [(64, 64, 7)]),
    "dilated": (lambda x, w: conv(x, w, 2, (2, 2)) + x, [(2, 48, 15, 20)], [(48, 48, 3, 3)]),
    "dilated unevenly": (lambda x, w: conv(x, w, 0, (3, 1)), [(1, 64, 29, 13)], [(50, 64, 3, 3)]),
    "dilated on one axis": (lambda x, w: conv(x, w, 9, (5,)), [(1, 64, 131)], [(64, 64, 5)]),
    "run-time filters": (conv, [(3, 48, 14, 14), (48, 48, 3, 3)], []),
    "weight gradient": (weight_gradient, [(4, 64, 8, 8), (64, 64, 3, 3), (4, 64, 8, 8)], []),
}


@pytest.mark.parametrize("name", WINOGRAD)
@pytest.mark.usefixtures("one_target_a_case")
def test_winograd(name, target, winograd_always_pays):
    program, arrays = tensors(*WINOGRAD[name])
    assert any(kernel.unrolled for kernel in kernels_in(kernels_of(program, target)))
    agree(program, arrays, target)


@pytest.mark.parametrize("padding", [0, 1])
def test_winograd_widens_float16(padding, winograd_always_pays):
    def layer(x, w):
        return conv(x.cast(DType.F32), w.cast(DType.F32), padding)

    program, arrays = tensors(layer, [(1, 48, 9, 7)], [(48, 48, 3, 3)], DType.F16)
    assert any(kernel.unrolled for kernel in kernels_in(kernels_of(program)))
    agree(program, arrays)


def test_winograd_transforms_weights_straight_into_their_packed_order(target):
    program, arrays = tensors(lambda x, w: conv(x, w, 1), [(1, 96, 24, 24)], [(100, 96, 3, 3)])
    kernels = kernels_in(kernels_of(program, target))
    at_load = [kernel for kernel in kernels if kernel.target.buffer.role.is_constant]
    assert [bool(kernel.unrolled) for kernel in at_load] == [True]
    agree(program, arrays, target)


def test_so_it_does_with_weights_that_change(winograd_always_pays):
    target = TARGETS["avx512"]  # With narrower vectors, the image is the operand that is packed.
    program, arrays = tensors(lambda x, w: conv(x, w, 1), [(8, 96, 12, 12), (300, 96, 3, 3)], [])
    kernels = kernels_in(kernels_of(program, target))
    packing = [kernel for kernel in kernels if kernel.target.buffer.is_packed]
    assert [bool(kernel.unrolled) for kernel in packing] == [True]
    agree(program, arrays, target)


def _of_bytes(x, w):
    return st.linear(x.cast(DType.I32) % 16, w.cast(DType.I32) % 16).cast(DType.F32)


def _in_groups(x, w):
    return st.conv(x, w, stride=(1,), padding=(1, 1), dilation=(1,), groups=8)


@pytest.mark.parametrize(
    ("layer", "step", "weight"),
    [
        (_of_bytes, (2, 8), (5, 8)),
        (_in_groups, (1, 16, 9), (16, 2, 3)),
        (lambda x, w: conv(x, w, 1), (1, 32, 24), (32, 32, 3)),
    ],
)
def test_weights_that_a_scan_uses_are_prepared_at_load(layer, step, weight, winograd_always_pays):
    def function(x, w):
        return scan(lambda _, items, __: ([], layer(items[0], w)), [], [x])

    program, arrays = tensors(function, [(2, *step)], [weight])
    items = kernels_of(program)
    (product,) = (kernel for kernel in kernels_in(items) if kernel.strips)
    assert usual(*product.reduction_axes) != np.prod(weight[1:]), "it was not rewritten"
    assert {*filter(fills_constant, kernels_in(items))} <= {*items}
    agree(program, arrays)


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(8, 2, 2), (12, 3, 2), (2, 5, 2)])
def test_narrow_groups_are_joined(groups, inputs, outputs, target):
    def grouped(x, w):
        return st.conv(x, w, stride=(2,), padding=(1, 1), dilation=(1,), groups=groups)

    program, arrays = tensors(grouped, [(2, groups * inputs, 37)], [(groups * outputs, inputs, 3)])
    (kernel,) = (each for each in kernels_in(kernels_of(program, target)) if each.strips)
    assert usual(*kernel.reduction_axes) > inputs * 3
    agree(program, arrays, target)


def test_a_convolution_of_constants_is_done_at_load():
    agree(*tensors(lambda x, a, w: conv(a, w, 1) + x, [(1,)], [(1, 64, 8, 8), (64, 64, 3, 3)]))


def test_only_the_positions_that_are_used_are_computed():
    def last(x, first, second):
        return (st.layer_norm(st.linear(x, first), eps=1e-5) @ second + x)[:, -1]

    program, arrays = tensors(last, [(2, 50, 24)], [(40, 24), (40, 24)])
    assert multiply_adds(program) < 3 * 2 * 40 * 24 * 2
    agree(program, arrays)


def test_a_tensor_that_is_also_used_whole_is_computed_whole():
    def both(x, w):
        h = x @ w
        return h[3:5] + h.sum(0) + h[1:3]

    agree(*tensors(both, [(9, 20)], [(20, 7)]))


@pytest.mark.parametrize("axes", [(0, 2, 3), (0,), (0, 1, 2, 3)])
def test_a_long_sum_is_split_into_parts(axes, target):
    program, arrays = tensors(lambda x: (x * x).sum(axes), [(96, 2, 20, 21)])
    kernels = list(kernels_in(kernels_of(program, target)))
    assert any(read.buffer is kernels[0].target.buffer for read in kernels[1].reads)
    assert kernels[0].reduction and kernels[1].reduction
    agree(program, arrays, target)


def test_a_scatter_adds_each_row_once(target):
    def scatter(values, places):
        return scatter_add(values, (abs(places) * 100).cast(DType.I64) % 7, rows=5000) * 2

    program, arrays = tensors(scatter, [(3, 11, 21), (3, 11)])
    items = kernels_of(program, target)
    assert any(isinstance(item, Nest) for item in items)
    assert not any(kernel.reduction for kernel in kernels_in(items))
    agree(program, arrays, target)


def test_a_chain_runs_slice_by_slice(target):
    def chain(x):
        centred = x - x.max(-1, keepdim=True)
        return centred * (centred * centred).sum(-1, keepdim=True)

    program, arrays = tensors(chain, [(1009, 203)])
    assert [type(item) for item in kernels_of(program, target)] == [Band]
    agree(program, arrays, target)


CAUSAL = {
    "ragged": (2, 301, 301, {}),
    "after a prefix": (2, 401, 432, {}),
    "shared keys": (1, 288, 288, {}),
    "in a window": (2, 299, 299, {"window": 40, "softcap": 5.0}),
}


def test_a_window_starts_its_loops_late_even_beside_a_mask():
    def windowed(q, k, v, real):
        return st.attention(q, k, v, None, real > 0, scale=0.2, window=40)

    program, arrays = tensors(windowed, [*[(1, 2, 900, 20)] * 3, (900,)])
    arrays["x1"][:, :, 0] = arrays["x2"][:, :, 0] = arrays["x2"][:, :, -1] = np.nan
    actual = run_program(program, arrays, numerics="fast", threads=1)["y"]
    assert np.isfinite(actual[:, :, 400:500]).all()


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.usefixtures("one_target_a_case")
def test_the_masked_half_of_attention_is_skipped(name, target):
    groups, queries, keys, options = CAUSAL[name]
    program, arrays = tensors(
        lambda q, k, v: st.attention(q, k, v, scale=0.2, causal=True, **options),
        [(1, 2, queries, 20), (1, groups, keys, 20), (1, groups, keys, 20)],
    )
    sums = (k for k in kernels_in(kernels_of(program, target)) if k.reduction)
    assert any(isinstance(extent(each), Expr) for kernel in sums for each in kernel.reduction_axes)
    expected = interpret(program, arrays)["y"]
    for threads in (1, 3):
        actual = run_program(program, arrays, numerics="fast", threads=threads, target=target)["y"]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("fill", [0, -1, -np.inf])
@pytest.mark.parametrize("fold", ["sum", "max"])
def test_masked_values_that_still_count_are_computed(fill, fold, target):
    def masked(x):
        below = arange(x.shape[0]).unsqueeze(1) - arange(x.shape[1]) > -1
        kept = where(below, x * x * -1 - 2, fill)
        return (kept + getattr(kept, fold)(-1, keepdim=True) * 1e-3).exp() + 1

    program, arrays = tensors(masked, [(403, 403)])
    actual = run_program(program, arrays, numerics="fast", target=target)["y"]
    np.testing.assert_allclose(actual, interpret(program, arrays)["y"], rtol=2e-5)


def test_a_sum_of_the_first_few_masked_values_goes_no_further(target):
    def masked(x):
        kept = where(arange(403).unsqueeze(1) - arange(403) > -1, x.exp(), 0)
        return kept.max(-1) + kept[:, :100].sum(-1)

    program, arrays = tensors(masked, [(403, 403)])
    actual = run_program(program, arrays, numerics="fast", target=target)["y"]
    np.testing.assert_allclose(actual, interpret(program, arrays)["y"], rtol=2e-5)


def test_a_mask_may_move_with_an_outer_axis_of_a_band(target):
    def masked(x):
        below = arange(3).unsqueeze(1) - arange(300) > -1
        kept = where(below.unsqueeze(1), x.exp(), 0)
        return kept + kept.sum(-1, keepdim=True)

    program, arrays = tensors(masked, [(3, 700, 300)])
    actual = run_program(program, arrays, numerics="fast", threads=2, target=target)["y"]
    np.testing.assert_allclose(actual, interpret(program, arrays)["y"], rtol=2e-5)


def test_winograd_keeps_a_nan_within_its_tile():
    program, arrays = tensors(lambda x, w: conv(x, w, 1), [(1, 48, 20, 20)], [(48, 48, 3, 3)])
    arrays["x0"][0, 0, 1, 1] = np.nan
    result = run_program(program, arrays, numerics="fast")["y"]
    assert np.isnan(result[0, :, :3, :3]).all()
    assert np.isfinite(result[0, :, 8:]).all()
