import subprocess
import sys

import numpy as np
import pytest
from support.backends import assert_close, random_inputs, random_state
from support.onnx_nodes import Constant, assert_same, node_model
from support.onnx_runs import assert_agrees, session_for

import shapewright as sw
from shapewright.onnx import models, to_model, write_model

IMAGE = ("B", 4, "H", "W")
SEQUENCE = ("B", "T", 8)


def ops_of(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("conv(4, kernel_size=4, stride=2, padding='same', groups=2)", IMAGE),
        ("conv(4, kernel_size=3, padding=1, padding_mode='circular')", IMAGE),
        ("deconv(2, kernel_size=3, stride=2, padding=1, output_padding=1)", IMAGE),
        ("max_pool(3, stride=2, padding=1, ceil_mode=True)", IMAGE),
        ("avg_pool(3, stride=2, padding=1, ceil_mode=True, count_include_pad=False)", IMAGE),
        ("avg_pool(3, stride=2, padding=1, count_include_pad=False)", IMAGE),
        ("adaptive_avg_pool(3)", IMAGE),
        *((f"resize((5, 7), mode='{m}')", IMAGE) for m in ("nearest", "bilinear", "bicubic")),
        ("group_norm(2)", IMAGE),
        ("attention(4, kv_heads=2, causal=True, rope=True)", SEQUENCE),
        ("gru(5)\nlstm(3)", SEQUENCE),
        ("softplus(x * 20)\nelu()", SEQUENCE),
        ("x[:, 1:]", SEQUENCE),
        ("x[:, ::2]", ("B", "2*T + 1", 8)),
    ],
)
def test_symbolic_axes_stay_dynamic(source, shape):
    assert_agrees(sw.resolve(source, input_shape=shape))


@pytest.mark.parametrize(
    ("op_type", "dtype", "shape", "attributes"),
    [
        ("ConvInteger", np.int8, (2, 2, 3), {}),
        ("Gemm", np.int32, (2, 3), {"transB": 1}),
        ("LayerNormalization", np.float64, (2, 2, 3), {}),
    ],
)
def test_imported_layers_are_written_in_their_dtypes(op_type, dtype, shape, attributes, tmp_path):
    x = (np.arange(np.prod(shape)) ** 2).reshape(shape).astype(dtype)
    proto, feeds = node_model(op_type, x, Constant(x), **attributes)
    (tmp_path / "in.onnx").write_bytes(proto.SerializeToString())
    model = sw.load(tmp_path / "in.onnx")
    sw.export(model, tmp_path / "out.onnx")
    assert_same(session_for(tmp_path / "out.onnx").run(None, feeds), [model(feeds)])


def test_a_residual_block_is_onnxs_own_operators():
    model = assert_agrees(
        sw.resolve("resblock(4)\nglobal_avg_pool()\nlinear(3)", input_shape=IMAGE)
    )
    layer = ["Conv", "BatchNormalization"]
    assert ops_of(model) == [
        *layer,
        "Relu",
        *layer,
        "Add",
        "Relu",
        "ReduceMean",
        "Gemm",
        "Identity",
    ]
    assert session_for(model).get_inputs()[0].shape == list(IMAGE)


def test_attention_multiplies_matrices_and_never_expands_their_product():
    plan = sw.resolve("attention(2)", input_shape=SEQUENCE)
    assert ops_of(assert_agrees(plan)).count("MatMul") == 6


@pytest.mark.parametrize("index", [-1, 7])
def test_an_id_outside_the_table_is_an_error(index):
    plan = sw.resolve("embedding(7, 2)", input_shape=("B", "T"), input_dtype="int64")
    session = session_for(to_model(plan, random_state(plan)))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": np.array([[index]])})


def test_outputs_may_be_equal_and_be_named_like_an_input():
    source = "input(a=[B, 2])\noutput(a=[B, 2], b=[B, 2])\na = relu(a)\nb = a"
    model = assert_agrees(sw.resolve(source))
    assert [port.name for port in model.graph.output] == ["a.out", "b"]


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    plan = sw.resolve("linear(40)\nrelu()\nlinear(30)", input_shape=("B", 50))
    state, inputs = random_state(plan), random_inputs(plan)
    wanted = session_for(to_model(plan, state)).run(None, inputs)
    monkeypatch.setattr(models, "MAX_EMBEDDED_BYTES", 1000)
    path, data = write_model(tmp_path / "net.onnx", plan, state)
    assert (path.stat().st_size < 2000, data.name) == (True, "net.onnx.data")
    assert_close(session_for(path).run(None, inputs), wanted)
    with pytest.raises(sw.ShapewrightError, match="write_model"):
        to_model(plan, state)


def test_the_state_is_held_to_the_plan():
    plan = sw.resolve("linear(4)", input_shape=("B", 3))
    state = random_state(plan)
    doubles = {key: array.astype(np.float64) for key, array in state.items()}
    assert to_model(plan, doubles) == to_model(plan, state)
    for unfit in ({}, {key: array.T for key, array in state.items()}):
        with pytest.raises(sw.ShapewrightError, match="E_WEIGHTS"):
            to_model(plan, unfit)


def test_another_dtype_is_refused():
    with pytest.raises(sw.ShapewrightError, match="this plan is float16"):
        to_model(sw.resolve("relu()", input_shape=("B", 2), dtype="float16"), {})


def test_it_needs_neither_torch_nor_llvm(tmp_path):
    code = (
        "import sys, shapewright as sw; sw.export(sw.zoo('lenet'), sys.argv[1], seed=0)\n"
        "assert not {'torch', 'llvmlite'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "net.onnx"], check=True)
