"""Every schedule against the interpreter, for every target and at awkward sizes."""

import numpy as np
import pytest
from support.extent import costly
from support.native import agree, kernels_of, tensors

from shapewright import tensor as st
from shapewright.compiler import Options
from shapewright.compiler.kernels.kernel import Scan, usual
from shapewright.compiler.loops.text import format_routine
from shapewright.compiler.pipeline import to_loops
from shapewright.ir.nodes import DType
from shapewright.ir.numerics import Numerics
from shapewright.ir.tensor import concat, contract, scan, stack, where
from shapewright.native import run_program
from shapewright.native.images import with_weights_as_stored
from shapewright.runtime import TARGETS


def conv(x, w, b=None, stride=1, padding=0, dilation=1, groups=1):
    n = x.rank - 2
    options = {"stride": (stride,) * n, "padding": (padding,) * 2 * n, "dilation": (dilation,) * n}
    return st.conv(x, w, b, groups=groups, **options)


def residual(x, first, second):
    h = st.relu(conv(x, first, padding=1))
    return st.relu(conv(h, second, padding=1) + h)


def pooled(x, w, v):
    h = st.max_pool(conv(x, w), size=(3, 3), stride=(2, 2), padding=(1, 1, 1, 1))
    return h.flatten(1) @ v


def recurrent(x, w):
    def body(carries, items, position):
        a, b = carries
        new = a @ w * 0.1 + items[0]
        return (b + position.cast(DType.F32), new), new - b

    return scan(body, (x[0], x[1]), (x,))


# Each case is a function, the shapes of its inputs and the shapes of its weights.
CASES = {
    "matmul": (lambda a, b: a @ b, [(37, 53), (53, 71)], []),
    "matmul of a transpose": (lambda a, b: a @ b.transpose(0, 1), [(64, 48), (100, 48)], []),
    "batched matmul": (lambda a, b: a @ b, [(3, 2, 17, 20), (3, 2, 20, 19)], []),
    "deep matmul": (lambda a, b: a @ b, [(23, 4099)], [(4099, 70)]),
    "matrix by vector": (lambda a, b: a @ b, [(1, 300)], [(300, 133)]),
    "vector by run-time matrix": (lambda a, b: a @ b, [(45, 131), (131, 1)], []),
    "narrow result": (lambda a, b: a @ b, [(50, 33)], [(33, 3)]),
    "conv": (lambda x, w, b: conv(x, w, b, 2, 3), [(2, 3, 21, 17)], [(20, 3, 7, 7), (20,)]),
    "dilated conv": (lambda x, w: conv(x, w, None, 1, 2, 2), [(1, 5, 40)], [(18, 5, 3)]),
    "grouped conv": (lambda x, w: conv(x, w, groups=3), [(2, 6, 9, 8)], [(51, 2, 3, 2)]),
    "depthwise conv": (
        lambda x, w, v: conv(conv(x, w), v, padding=1, groups=35),
        [(1, 4, 9, 11)],
        [(35, 4, 1, 1), (35, 1, 3, 3)],
    ),
    "few channels": (lambda x, w: conv(x, w, padding=2), [(3, 1, 28, 28)], [(3, 1, 5, 5)]),
    "residual": (residual, [(2, 3, 13, 10)], [(33, 3, 3, 3), (33, 33, 3, 3)]),
    "pooled": (pooled, [(2, 2, 12, 13)], [(19, 2, 3, 3), (19 * 5 * 6, 7)]),
    "sum of rows": (lambda x: x.sum(0), [(77, 131)], []),
    "sum of columns": (lambda x: x.sum(1), [(7, 211)], []),
    "maximum of all": (lambda x: x.max(), [(5, 3, 41)], []),
    "normalised": (lambda x: x - x.mean(-1, keepdim=True), [(9, 5, 23)], []),
    "pad": (lambda x: (x * 2).pad({1: (2, 3), 2: (1, 19)}, value=1.5), [(5, 30, 37)], []),
    "concat": (lambda a, b: concat([a, b * b, a.flip(1)], 1), [(40, 37), (40, 5)], []),
    "stack": (lambda a, b: stack([a, b, a + b], 2)[:, ::2], [(40, 37), (40, 37)], []),
    "regrouped": (lambda x: x.permute(2, 0, 1).reshape(10, -1).transpose(0, 1), [(4, 15, 6)], []),
    "transposed": (lambda a, b: a.transpose(1, 2) + b, [(2, 37, 50), (2, 50, 37)], []),
    "interleaved": (lambda a: a.unsqueeze(2) * stack([a[0, 0], a[0, 1]]), [(3, 37)], []),
    "rows of several axes": (lambda x, w: x[:, :5, :7] @ w, [(3, 6, 9, 10)], [(10, 33)]),
    "heads": (
        lambda x, w: abs((x @ w).reshape(9, 3, 12).transpose(0, 1)).sum(0),
        [(9, 20)],
        [(20, 36)],
    ),
    "masked": (lambda x: where(st.arange(21) < st.arange(30).unsqueeze(1), x, -1), [(30, 21)], []),
    "gather": (lambda x, t: t.gather(where(x > 0, 1, 0).cast(DType.I64) * 3), [(9, 21)], [(5, 18)]),
    "gather of scalars": (lambda x, t: t.gather(abs(x).cast(DType.I32)), [(40,)], [(9,)]),
    "scan": (recurrent, [(6, 9, 20), (20, 20)], []),
}


@pytest.mark.parametrize("name", CASES)
def test_native_code_agrees_with_the_interpreter(name, target):
    function, inputs, weights = CASES[name]
    agree(*tensors(function, inputs, weights), target)


@pytest.mark.parametrize("shape", [(1, 40, 133), (9, 33, 48), costly((23, 6001, 70))])
def test_bfloat16_weights_are_widened_in_pairs(shape, target):
    rows, depth, columns = shape
    program, arrays = tensors(lambda x, w: x @ w, [(rows, depth)], [(depth, columns)])
    program = with_weights_as_stored(program, {"w0": DType.BF16})
    arrays["w0"] = (arrays["w0"].view(np.uint32) >> 16).astype(np.uint16)
    agree(program, arrays, target)


def test_a_matrix_that_a_scan_does_not_change_is_packed_before_it(target):
    def layer(x, w):
        return scan(lambda h, items, _: ([st.linear(h[0], w) + items[0]], h[0]), [x[0]], [x])

    program, arrays = tensors(layer, [(8, 8, 96), (96, 96)])
    items = kernels_of(program, target)
    (loop,) = (item for item in items if isinstance(item, Scan))
    (product,) = (kernel for kernel in loop.body if kernel.factors)
    assert usual(product.lanes) == 96
    assert product.strips.packed
    assert product.factors[1].buffer not in {kernel.target.buffer for kernel in loop.body}
    agree(program, arrays, target)


@pytest.mark.parametrize(("width", "is_split"), [(2048, True), (960, False)])
def test_a_product_that_reads_a_page_for_each_of_many_terms_is_split(width, is_split):
    program, _ = tensors(lambda g, h: g.transpose(0, 1) @ h, [(4000, width), (4000, 1000)])
    (product,) = (kernel for kernel in kernels_of(program) if kernel.factors)
    assert (usual(*product.reduction_axes) < 4000) == is_split


@pytest.mark.parametrize(("width", "is_far"), [(1030, True), (250, False)])
def test_rows_whose_steps_lie_far_apart_are_prefetched(width, is_far):
    def weight_gradient(g, h):
        return contract(g.flip(0).unsqueeze(3), h.unsqueeze(2), [0, 1])

    steps = 2**17 // width
    program, arrays = tensors(weight_gradient, [(steps, 8, width), (steps, 8, 32)])
    routines = to_loops(program, Options(TARGETS["avx2"], Numerics.FAST, 2)).routines
    text = "".join(format_routine(*each) for each in routines.items())
    assert ("to L1" in text) == is_far
    agree(program, arrays)


def test_integer_contraction_wraps(target):
    program, arrays = tensors(lambda a, b: a @ b, [(19, 30), (30, 21)], [], DType.I32)
    rng = np.random.default_rng(0)
    arrays = {k: rng.integers(-(2**31), 2**31, v.shape, np.int32) for k, v in arrays.items()}
    agree(program, arrays, target)


@pytest.mark.parametrize(("numerics", "is_kept"), [("exact", True), ("accurate", False)])
def test_subnormal_weights_are_dropped_when_they_are_packed(numerics, is_kept):
    program, arrays = tensors(lambda a, b: a @ b, [(8, 40)], [(40, 24)])
    arrays["x0"][:] = 2.0**100
    arrays["w0"][:, :4] = [2.0**-127, -(2.0**-140), -(2.0**-126), np.nan]
    found = run_program(program, arrays, numerics=numerics)["y"][0, :4] / 40
    np.testing.assert_equal(found, [is_kept * 2.0**-27, is_kept * -(2.0**-40), -(2.0**-26), np.nan])
