"""`sw.quantize`, as users meet it."""

import pickle

import numpy as np
import pytest
from support.extent import costly
from support.quantized import distance
from support.seeded import normal

import shapewright as sw
from shapewright import tensor as st
from shapewright.ir import build
from shapewright.ir.nodes import DType
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, placeholder
from shapewright.module import Module
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.quantization import QuantizedWeight, with_quantized_weights
from shapewright.runtime import TARGETS
from shapewright.weights import load_state

CONVNET = """
conv(32, kernel_size=3, padding=1, name="stem")
relu()
resblock(32, name="block")
conv(32, kernel_size=3, padding=1, groups=32, name="depthwise")
global_avg_pool()
linear(80, name="head")
"""
LANGUAGE_MODEL = """
embedding(1100, 64, name="tokens", init={"weight": normal(std=0.1)})
transformer_block(2, causal=True, hidden=80, bias=False, name="block")
linear(1100, bias=False, tie={"weight": "tokens.weight"}, name="head")
"""


def forms(model):
    return {layer.name.removeprefix("nodes.n_"): layer for layer in model.report.layers}


def traced(function, shape, dtype=DType.F32, **weights):
    x = placeholder("x", shape, dtype)
    given = (Tensor(build.weight(key, DType.F32, a.shape)) for key, a in weights.items())
    return Module.of(Program({"x": x.node}, {"y": function(x, *given).node}))


def model_of(function, shape, dtype=DType.F32, **weights):
    return sw.compile(traced(function, shape, dtype, **weights), weights)


def pointwise(x, w):
    rank = x.rank - 2
    return st.conv(x, w, stride=(1,) * rank, padding=(0, 0) * rank, dilation=(1,) * rank, groups=1)


@pytest.fixture(scope="module")
def mlp():
    plan = sw.resolve('linear(96, name="a")\ngelu()\nlinear(64, name="b")', input_shape=("B", 70))
    return sw.compile(plan, seed=0)


@pytest.fixture(scope="module")
def small(mlp):
    return sw.quantize(mlp, "int8")


@pytest.fixture(scope="module")
def convnet():
    return sw.compile(sw.resolve(CONVNET, input_shape=(2, 3, 6, 6)), seed=0, numerics="accurate")


def test_int8_is_close_and_a_quarter_of_the_size(mlp, small):
    x = normal(9, 70)
    assert 0 < distance(small(x), mlp(x)) < 0.02
    assert small.report.bytes_after < 0.29 * small.report.bytes_before
    assert all(a.dtype == np.int8 or a.size <= 96 for a in small.state_dict().values())
    assert "2 of 2 layers quantised" in str(small.report)


def test_a_row_gives_what_it_gives_alone(small):
    x = np.zeros((3, 70), np.float32)
    x[:, :3] = [0.1, 0.2, 0.3], [0, 0, 255], [np.nan, 0, 0]
    together = small(x)
    assert together[:1].tobytes() == small(x[:1]).tobytes()
    assert not np.array_equal(together[0], small(0 * x[:1])[0])
    assert np.isnan(together[2]).all()


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_inputs_of_any_size(size):
    w = normal(64, 64)
    x = normal(3, 64, seed=1) * np.float32(size)
    x[1], x[2] = 0, np.abs(x[2])
    result = sw.quantize(model_of(st.linear, (3, 64), w=w))(x).astype(np.float64)
    assert 1e-4 < distance(result, x.astype(np.float64) @ w.T) < 0.015
    assert not result[1].any()


def test_a_blocks_sum_does_not_overflow():
    w = np.full((64, 64), 0.5, np.float32)
    x = np.zeros((1, 64), np.float32)
    x[0, :32] = 2500
    model = traced(st.linear, (1, 64), w=w)
    weight = QuantizedWeight.of(np.full((64, 64), 9, np.uint8), np.full((64, 2), 0.5, "f2"), 4)
    np.testing.assert_allclose(
        sw.compile(*with_quantized_weights(model, {}, {"w": weight}))(x), 40000, rtol=1e-6
    )


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_convolutions(convnet, is_calibrated):
    x = normal(2, 3, 6, 6)
    calibration = [normal(2, 3, 6, 6, seed=seed) for seed in range(1, 9)]
    model = sw.quantize(convnet, "int8", calibration if is_calibrated else None)
    assert distance(model(x), convnet(x)) < 0.02
    layers = forms(model)
    assert layers["block.conv1.weight"].form.endswith("calibrated" if is_calibrated else "sample")
    assert layers["depthwise.weight"] in model.report.kept
    other = np.stack([x[0], 1000 * x[1]])
    assert model(other)[0].tobytes() == model(x)[0].tobytes()


def test_a_depthwise_convolution_stays_as_it_is():
    plan = sw.resolve("conv(256, kernel_size=3, padding=1, groups=256)", input_shape=(1, 256, 4, 4))
    model = sw.compile(plan, seed=0)
    same, x = sw.quantize(model), normal(1, 256, 4, 4)
    assert same.report.layers[0].reason == "float is faster: it is depthwise"
    assert same(x).tobytes() == model(x).tobytes()


@pytest.mark.parametrize(("to", "most"), [costly("int8", 0.02), ("int4", 0.15)])
def test_a_language_model_generates(to, most):
    plan = sw.resolve(LANGUAGE_MODEL, input_shape=("B", "T"), input_dtype="int64")
    model = sw.quantize(sw.compile(plan, seed=0), to)
    layers = forms(model)
    assert layers["block.ffn.down.weight"].form.startswith(f"{to[-1]}-bit blocks")
    assert layers["tokens.weight"].form.startswith("6-bit" if to == "int4" else "8-bit")
    assert sum(key.startswith("nodes.n_tokens") for key in model.state_dict()) == 2
    ids = np.array([[5, 7, 1099]])
    ids = np.hstack([ids, model.generate(ids, 4)])
    logits = model(ids)
    np.testing.assert_array_equal(logits[0, 2:-1].argmax(-1), ids[0, 3:])
    assert distance(logits, sw.compile(plan, seed=0)(ids)) < most


def test_two_segments_and_two_classes_do_not_make_a_language_model():
    plan = sw.resolve("""
input(ids=int64[B, T], segments=int64[B, T])
linear(linear(embedding(ids, 50, 64) + embedding(segments, 2, 64), 64, name="mixer"), 2)
""")
    small = sw.quantize(sw.compile(plan, seed=0))
    assert forms(small)["mixer.weight"].form.endswith("inputs by row")


def test_a_language_models_large_channels_are_smoothed(monkeypatch):
    plan = sw.resolve(
        "embedding(300, 64)\nrms_norm()\nlinear(300)", input_shape=("B", "T"), input_dtype="int64"
    )
    state, ids = sw.compile(plan, seed=0).state_dict(), np.arange(40)[None]
    (gain,) = (array for key, array in state.items() if array.shape == (64,))
    (matrix,) = (array for key, array in state.items() if array.ndim == 2 and "n0" not in key)
    gain[5], matrix[:, 5] = 100, matrix[:, 5] / 100
    model = sw.compile(plan, state)
    smooth = distance(sw.quantize(model)(ids), model(ids))
    monkeypatch.setattr("shapewright.quantization.model.channel_factors", lambda *_: {})
    assert 3 * smooth < distance(sw.quantize(model, max_error=1)(ids), model(ids))


@pytest.mark.parametrize(("dtype", "shift"), [(DType.I32, 0), (DType.I64, 50)])
def test_random_tokens_are_used_only_if_the_model_takes_them(dtype, shift):
    model = model_of(
        lambda ids, w: st.linear(w.gather(ids + shift), w * 2), (1, 9), dtype, w=normal(100, 64)
    )
    assert ("smoothing.0" in sw.quantize(model).stored_state) == (not shift)


def test_a_convolution_is_not_smoothed_with_a_linear_layer_on_the_same_input():
    def mixer(ids, table, across, along):
        x = table.gather(ids).transpose(1, 2)
        return st.linear((pointwise(x, across) + st.linear(x, along)).transpose(1, 2), table * 2)

    weights = {"table": normal(100, 64), "across": normal(64, 64, 1), "along": normal(48, 48)}
    assert forms(sw.quantize(model_of(mixer, (1, 48), DType.I64, **weights)))["across"].is_quantized


def test_samples_of_zeros_set_no_range():
    x = normal(1, 64, 3, 3) / 10
    model = model_of(pointwise, x.shape, w=normal(64, 64, 1, 1))
    assert distance(sw.quantize(model, "int8", [0 * x])(x), model(x)) < 0.02


def test_new_state_keys_leave_the_old_ones_alone():
    x, weights = normal(3, 64), {"w": normal(64, 64), "w.scales": normal(64)}
    model = model_of(lambda x, w, gain: st.linear(x, w) * gain, x.shape, **weights)
    assert distance(sw.quantize(model)(x), model(x)) < 0.02


def test_a_large_state_is_paged_out(mlp, monkeypatch):
    monkeypatch.setattr("shapewright.weights.files.MIN_MAPPED_BYTES", 1)
    paged, x = sw.quantize(mlp, "int4"), normal(4, 70)
    codes = [array for key, array in paged.stored_state.items() if key.endswith(".codes")]
    assert codes and not any(array.flags.writeable for array in codes)
    assert distance(paged(x), mlp(x)) < 0.2
    assert pickle.loads(pickle.dumps(paged))(x).tobytes() == paged(x).tobytes()


def test_it_saves_loads_and_pickles(small, tmp_path):
    x = normal(4, 70)
    small.save(tmp_path / "small.safetensors")
    for copy in sw.load(tmp_path / "small.safetensors"), pickle.loads(pickle.dumps(small)):
        assert copy(x).tobytes() == small(x).tobytes()
        with pytest.raises(sw.ShapewrightError, match="quantised already"):
            sw.quantize(copy)


def test_a_layer_that_would_lose_too_much_gets_more_scales_or_stays():
    w, x = normal(64, 128), normal(40, 128, seed=1)
    w[:, 0], x[:, 0] = 0, 500 * x[:, 0]  # It swamps each row, and adds nothing to the result.
    model = model_of(st.linear, (40, 128), w=w)
    (by_blocks,) = sw.quantize(model, "int8", [x], max_error=0.5).report.layers
    assert by_blocks.form.endswith("by block")
    assert "by row would lose" in by_blocks.reason
    kept = sw.quantize(model, "int8", [{"x": x}])
    assert "by block would lose" in kept.report.kept[0].reason
    assert distance(kept(x), model(x)) < 1e-6


def test_layers_can_be_kept(mlp):
    assert [each.name for each in sw.quantize(mlp, keep="*_b.*").report.kept] == [
        "nodes.n_b.weight"
    ]


def test_a_matmul_with_a_computed_weight():
    w, x = normal(2, 64, 48), normal(2, 3, 64, seed=1)
    model = model_of(lambda x, w: (x @ w[0]) * (x @ (w[1] * 2)), x.shape, w=w)
    small = sw.quantize(model)
    assert [each.name for each in small.report.layers if each.is_quantized] == ["w", "w.1"]
    assert distance(small(x), model(x)) < 0.03


def test_a_recurrent_layer():
    model = sw.compile(sw.resolve("lstm(48)", input_shape=(1, 5, 48)), seed=0)
    x = normal(1, 5, 48)
    small = sw.quantize(model, "int8", [x])
    assert not small.report.kept
    assert 0 < distance(small(x), model(x)) < 0.02


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"to": "int3"}, "int8 or int4, not 'int3'"),
        ({"calibration": normal(2, 70)}, "a list of calls, not ndarray"),
        ({"calibration": []}, "no samples"),
        ({"calibration": [normal(2, 7)]}, r"calibration\[0\]: the input x must be"),
        ({"calibration": [np.full((1, 70), np.nan, "f")]}, "a NaN or an infinity"),
        ({"keep": "nothing"}, "matches no layer"),
        ({"max_error": -1}, "max_error"),
    ],
)
def test_bad_arguments(mlp, arguments, message):
    with pytest.raises(sw.ShapewrightError, match=message):
        sw.quantize(mlp, **arguments)


def test_a_plan_is_refused(mlp):
    with pytest.raises(sw.ShapewrightError, match="takes a Model, not Plan"):
        sw.quantize(mlp.plan)


@pytest.mark.parametrize(("side", "is_kept"), [(8, False), (16, True)])
def test_without_vnni_winograd_keeps_large_images_in_float(side, is_kept):
    plan = sw.resolve("conv(32, kernel_size=3, padding=1)", input_shape=(1, 32, side, side))
    settings = Settings.of("fast", 1, TARGETS["avx2"])
    model = sw.Model(plan, load_state(plan, seed=0), settings, Varying())
    assert ("Winograd" in sw.quantize(model).report.layers[0].reason) == is_kept
