import math

import numpy as np
import pytest
from onnx import TensorProto
from support.extent import costly
from support.onnx_nodes import Constant, node_model, run_node

from shapewright.onnx import InferenceSession

COUNT = 40_000
SLACK = 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [costly(np.float16), np.float32, costly(np.float64)])
def test_uniform_and_normal_draws(dtype):
    like = np.empty(COUNT, dtype)
    uniform = run_node("RandomUniformLike", like, seed=1.0, free=True)
    assert uniform.dtype == dtype
    assert 0 <= uniform.min() <= uniform.max() < 1
    np.testing.assert_allclose(np.sort(uniform), np.linspace(0, 1, COUNT), atol=SLACK / 2)
    normal = (np.float64(run_node("RandomNormalLike", like, mean=3.0, scale=2.0, seed=1.0)) - 3) / 2
    chances = [math.erfc(-each / math.sqrt(2)) / 2 for each in np.sort(normal)]
    np.testing.assert_allclose(chances, np.linspace(0, 1, COUNT), atol=SLACK / 2)


@pytest.mark.parametrize("seed", [{}, {"seed": 0.5}])
def test_calls_differ_and_a_seed_repeats_them(seed):
    model, _ = node_model("RandomNormal", shape=[2, 8], dtype=TensorProto.DOUBLE, **seed)
    sessions = [InferenceSession(model.SerializeToString()) for _ in range(2)]
    first, second = ([each.run(None, {})[0] for _ in range(2)] for each in sessions)
    assert not np.array_equal(*first)
    assert np.array_equal(first, second) == bool(seed)


def test_scalars_and_empty_draws():
    assert 2 <= run_node("RandomUniformLike", np.float32(0), low=2.0, high=3.0) <= 3
    assert run_node("RandomNormal", shape=[2, 0]).shape == (2, 0)


def test_bernoulli_gives_one_with_the_chance():
    chances = np.tile(np.float32([0, 0.2, 1]), (COUNT, 1))
    np.testing.assert_allclose(
        run_node("Bernoulli", chances, seed=1.0).mean(0), chances[0], SLACK * 2
    )


def test_multinomial_takes_logarithms():
    logits = np.float32([[100, 100 + math.log(3), -math.inf]])
    drawn = run_node("Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert drawn.dtype == np.int32
    np.testing.assert_allclose(np.bincount(drawn[0]) / COUNT, [0.25, 0.75], atol=SLACK / 2)


def test_dropout_in_training():
    x = np.full(COUNT, 3, np.float32)
    y, mask = run_node("Dropout", x, np.float32(0.25), Constant(True), seed=1, outputs=2)
    np.testing.assert_allclose(y, mask * 4, rtol=1e-6)
    assert abs(mask.mean() - 0.75) < SLACK / 2


@pytest.mark.parametrize(("opset", "dtype"), [(7, np.float32), (10, bool)])
def test_an_old_dropout_keeps_everything(opset, dtype):
    y, mask = run_node("Dropout", np.float32([1, 2]), ratio=0.9, outputs=2, opset=opset)
    assert (y.tolist(), mask.dtype, mask.all()) == ([1, 2], dtype, True)
