"""A network's sums keep their accuracy at any length, in every mode, at known and free sizes."""

import numpy as np
import pytest
from support.native import agree, tensors

import shapewright as sw
from shapewright import tensor as st
from shapewright import uir
from shapewright.ir import build
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType, Op
from shapewright.ir.numerics import Numerics
from shapewright.ir.tensor import Tensor
from shapewright.native import run_program

every_mode = pytest.mark.parametrize("numerics", [each.value for each in Numerics])
known_and_free = pytest.mark.parametrize("is_free", [False, True])


def call(source, x, is_free, numerics, free=None, **options):
    free = range(2, x.ndim) if free is None else free
    shape = ["B"] + [f"S{k}" if is_free and k in free else x.shape[k] for k in range(1, x.ndim)]
    plan = sw.resolve(source, input_shape=shape)
    model = sw.compile(plan if is_free else plan.bind(B=len(x)), numerics=numerics, **options)
    return model(x)


@every_mode
@known_and_free
def test_a_large_flat_image_is_normalised(is_free, numerics):
    x = np.where(np.random.default_rng(0).random((1, 1, 2048, 2048)) < 0.01, 0.9, 0.7)
    x = x.astype(np.float32)
    wide = x.astype(float)
    expected = (wide - wide.mean()) / np.sqrt(wide.var() + 1e-5)
    # One ulp of the mean moves every result by 3e-6.
    assert np.abs(call("instance_norm()", x, is_free, numerics) - expected).max() < 1e-5


@every_mode
@known_and_free
def test_a_sum_grows_past_the_last_whole_float(is_free, numerics):
    x = np.ones((1, 1, 2**12, 2**13), np.float32)
    assert call("global_avg_pool()", x, is_free, numerics).item() == 1


@every_mode
@known_and_free
@pytest.mark.parametrize("width", [1, 19])
def test_a_million_equal_tokens_have_their_own_mean(width, is_free, numerics):
    x = np.full((1, 1_000_003, width), 0.7, np.float32)
    np.testing.assert_allclose(call("pool_tokens()", x, is_free, numerics, [1]), 0.7, rtol=4e-7)


@every_mode
@known_and_free
def test_a_long_matrix_product(is_free, numerics):
    x = np.full((1, 400_001, 24), 0.7, np.float32)
    product = call("matmul(transpose(x, 1, 2), x)", x, is_free, numerics, [1])
    np.testing.assert_allclose(product, 400_001 * float(x[0, 0, 0]) ** 2, rtol=2e-5)


@every_mode
def test_the_gradients_of_a_layer_over_many_rows(numerics):
    def of_weight_and_bias(x, w, b):
        loss = (st.linear(x, w, b) * 0.3).sum()
        of_weight, of_bias = map(Tensor, gradients(loss.node, [w.node, b.node]))
        return st.concat([of_weight, of_bias.unsqueeze(1)], 1)

    program, arrays = tensors(of_weight_and_bias, [(500_000, 5), (20, 5), (20,)])
    arrays["x0"][:] = 0.7
    found = run_program(program, arrays, numerics=numerics)["y"]
    np.testing.assert_allclose(found[:, :5], 500_000 * 0.3 * 0.7, rtol=2e-5)
    np.testing.assert_allclose(found[:, 5], 500_000 * 0.3, rtol=1e-6)


@pytest.mark.parametrize("numerics", ["fast", "accurate"])
def test_the_gradient_of_a_row_that_every_token_picks(numerics):
    gradient = sw.grad(lambda table, ids: (table.gather(ids) * 0.7).sum())
    found = sw.jit(gradient, numerics=numerics)(np.ones((2, 3), "f"), np.ones(500_000, np.int64))
    np.testing.assert_allclose(found, [[0] * 3, [350_000] * 3], rtol=1e-6)


@every_mode
def test_a_loss_over_millions_of_elements(numerics):
    plan = sw.resolve("learned_scale()", input_shape=("B", 1000))
    x = np.full((4000, 1000), 0.7, np.float32)
    trainer = sw.Trainer(plan, loss="mse", numerics=numerics, seed=0)
    expected = float(trainer.model()(x[:1])[0, 0] - 1) ** 2
    assert trainer.step(x, np.ones_like(x)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("shape", [(37, 3), (16, 5, 200), (3, 7, 11), (70_001, 1), (33, 9000)])
@pytest.mark.parametrize("block", [1, 7, 16])
def test_the_interpreter_adds_blocks_as_the_manual_says(shape, block):
    pop = len(shape) - 1
    program, arrays = tensors(lambda x: Tensor(build.reduce(x.node, Op.ADD, pop, block)), [shape])
    rows, total = arrays["x0"].reshape(-1, shape[-1]), np.zeros(shape[-1])
    for start in range(0, len(rows), block):
        total += sum(rows[start + 1 : start + block], rows[start])
    assert interpret(program, arrays)["y"].tobytes() == total.astype(np.float32).tobytes()


SUMS = {
    "rows": (lambda x: x.sum(0), [(1001, 21)]),
    "columns": (lambda x: x.sum(1), [(5, 9001)]),
    "short rows": (lambda x: x.sum((0, 2)), [(301, 3, 7)]),
    "whole blocks": (lambda x: x.sum(), [(64, 64)]),
    "product": (lambda a, b: a @ b, [(7, 5500), (5500, 37)]),
    "lone tile": (lambda a, b: a @ b, [(2, 9000), (9000, 16)]),
}


@pytest.mark.parametrize("name", SUMS)
def test_exact_blocks_give_the_interpreters_bits(name, target):
    agree(*tensors(*SUMS[name]), target)


def test_blocks_of_float64():
    agree(*tensors(lambda x: x.sum(0), [(501, 5)], dtype=DType.F64))


@pytest.mark.parametrize("backend", ["native", "interpreter"])
@pytest.mark.parametrize(("option", "expected"), [("", 2**24), ("block=4", 2**24 + 4)])
def test_a_files_own_reduce_keeps_its_order(option, expected, backend):
    program = uir.parse(
        f"#!uir extended\n%x = input [8] dtype=f32\n%s = reduce %x op=add {option}\n%y = output %s"
    )
    x = np.array([2**24] + [1] * 7, np.float32)
    assert uir.run(program, inputs={"x": x}, backend=backend).outputs["y"] == expected
