"""Quantised files multiply bytes, keep no float weights, and give ONNX Runtime's results."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.extent import costly, some_combinations, some_of
from support.onnx_nodes import Constant, assert_same, model_of, node_model, peer_session, port
from support.quantized import dots_of, held_bytes
from support.seeded import codes, normal, scales

import shapewright as sw
from shapewright.onnx import InferenceSession
from shapewright.runtime import TARGETS

MICROSOFT = {"domain": "com.microsoft"}


@pytest.fixture
def loaded(tmp_path):
    def load(model):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return sw.load(tmp_path / "model.onnx")

    return load


def instructions(model):
    program = model.module.bind(dict.fromkeys(model.module.signature.symbols, 3)).program
    return [dot.instruction.name for dot in dots_of(program, TARGETS["avx2"])]


def qdq_model(op_type, x, zero, w, w_zero, axis, after=(), **attributes):
    """The input is quantised, and both operands are dequantised. `after` has one more node."""
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["real"]),
        helper.make_node("DequantizeLinear", ["w", "scales", "zeros"], ["weight"], axis=axis),
        helper.make_node(op_type, ["real", "weight", *after], ["y"], **attributes),
    ]
    constants = {"scale": np.float32(0.03), "zero": zero, "w": w, "zeros": w_zero}
    constants |= {"scales": scales(*w_zero.shape), **dict.fromkeys(after, normal(w.shape[axis]))}
    return model_of(nodes, [port("x", x.dtype, ["B", *x.shape[1:]])], ["y"], constants)


ZEROS = [np.uint8(0), np.uint8(77), np.int8(-128), np.int8(5)]
WEIGHTS = {
    "symmetric": lambda shape, n: (codes(np.int8, *shape), np.zeros(n, np.int8)),
    "a zero point for each": lambda shape, n: (codes(np.uint8, *shape), codes(np.uint8, n)),
    "one zero point": lambda shape, _: (codes(np.int8, *shape), np.int8(-7)),
}
PRODUCTS = {
    "MatMul": ("MatMul", (2, 3, 22), (22, 5), 1, {}),
    "Gemm": ("Gemm", (3, 24), (5, 24), 0, {"transB": 1, "after": ["bias"]}),
    "stem": ("Conv", (2, 3, 5, 4), (6, 3, 3, 3), 0, {"pads": [1, 0, 2, 1], "after": ["bias"]}),
    "groups": ("Conv", (1, 8, 7), (32, 4, 2), 0, {"pads": [1, 2], "group": 2, "strides": [2]}),
}


@some_combinations(5, {"product": PRODUCTS, "zero": ZEROS, "weights": WEIGHTS})
def test_qdq(loaded, product, zero, weights):
    op_type, x_shape, w_shape, axis, attributes = PRODUCTS[product]
    x, w = 3 * normal(*x_shape), WEIGHTS[weights](w_shape, w_shape[axis])
    graph = qdq_model(op_type, x, zero, *w, axis, **attributes)
    model = loaded(graph)
    assert_same([model(x)], ReferenceEvaluator(graph).run(None, {"x": x}))
    assert len(instructions(model)) == 1


@pytest.mark.parametrize(("limit", "name"), [(128, "maddubs"), (132, "madd")])
def test_weights_of_a_reduced_range_get_the_quicker_instruction(loaded, limit, name):
    w = codes(np.int8, 24, 50, limit=limit)
    assert instructions(loaded(qdq_model("MatMul", normal(3, 24), ZEROS[1], w, np.int8(0), 1))) == [
        name
    ]


def test_scales_along_the_depth_stay_in_float(loaded):
    x = normal(3, 24)
    graph = qdq_model("MatMul", x, ZEROS[1], codes(np.int8, 24, 5), np.zeros(24, np.int8), 0)
    model = loaded(graph)
    assert_same([model(x)], ReferenceEvaluator(graph).run(None, {"x": x}))
    assert not instructions(model)


def test_integer_products(loaded):
    a, b = codes(np.int8, 2, 3, 21), codes(np.uint8, 21, 5)
    graph, feeds = node_model("MatMulInteger", a, Constant(b), np.int8(-9), Constant(b[0]))
    model = loaded(graph)
    np.testing.assert_array_equal(model(feeds), (np.int32(a) + 9) @ (np.int32(b) - b[0]))
    assert [each for each in model.profile(feeds, repeats=1) if "int8" in each.label]


def nbits_model(bits, block, zeros, level, depth=70, outputs=5):
    blocks = -(-depth // block)
    zero_points = {
        None: None,
        "packed": Constant(codes(np.uint8, outputs, -(-blocks * bits // 8))),
        "float": Constant(scales(outputs, blocks) * 300),
    }[zeros]
    packed = Constant(codes(np.uint8, outputs, blocks, block * bits // 8))
    operands = packed, Constant(scales(outputs * blocks)), zero_points, None
    options = {"K": depth, "N": outputs, "bits": bits, "block_size": block, "accuracy_level": level}
    x, bias = normal(2, 3, depth), Constant(normal(outputs))
    return node_model("MatMulNBits", x, *operands, bias, **options, **MICROSOFT)


@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [
        (4, 32, None),
        (4, 16, "packed"),
        *(costly(*each) for each in [(4, 128, "float"), (8, 32, "packed"), (2, 32, None)]),
    ],
)
def test_matmul_nbits_is_as_accurate_as_in_float(loaded, bits, block, zeros):
    graph, feeds = nbits_model(bits, block, zeros, level=0)
    model = loaded(graph)
    assert_same([model(feeds)], peer_session(graph).run(None, feeds), 3e-5)
    assert instructions(model)


def test_matmul_nbits_may_round_its_inputs_and_keeps_four_bits(loaded):
    graph, feeds = nbits_model(4, 32, None, level=4, depth=256, outputs=128)
    model = loaded(graph)
    exact = peer_session(nbits_model(4, 32, None, level=0, depth=256, outputs=128)[0])
    assert_same([model(feeds)], exact.run(None, feeds), 1e-2)
    assert 8 * held_bytes(model.module.program, TARGETS["avx512"]) < 6 * 256 * 128


def quantised(*shape, zero=120):
    """Each shape has its own scale, so that two operands' cannot be swapped unseen."""
    return codes(np.uint8, *shape), Constant(scales(*shape).flat[0]), Constant(zero, np.uint8)


def reduced(*shape):
    """ONNX Runtime's sums of wider weights saturate on some machines."""
    return Constant(codes(np.int8, *shape, limit=128))


RESULT = Constant(0.03, np.float32), Constant(100, np.uint8)
FRACTION = Constant(1 / 256, np.float32), Constant(0, np.uint8)
X, X_SCALE, X_ZERO = quantised(2, 3, 8)
CONTRIBUTED = {
    "QLinearAdd": ((*quantised(3, 5), *quantised(5, zero=3), *RESULT), {}),
    "QLinearMul": ((*quantised(3, 5), *quantised(3, 1), *RESULT), {}),
    "QLinearWhere": ((normal(3, 5) > 0, *quantised(3, 5), *quantised(5, zero=90), *RESULT), {}),
    "QLinearSigmoid": ((*quantised(3, 5), *FRACTION), {}),
    "QLinearLeakyRelu": ((*quantised(3, 5), *RESULT), {"alpha": 0.2}),
    "QLinearGlobalAveragePool": ((*quantised(1, 3, 2, 5), *RESULT), {"channels_last": 1}),
    "QLinearAveragePool": ((*quantised(1, 3, 4, 5), *RESULT), {"kernel_shape": [2, 3]}),
    "QLinearConcat": ((*RESULT, *quantised(3, 5), *quantised(2, 5, zero=9)), {"axis": 0}),
    "QGemm": (
        (
            *quantised(3, 8),
            reduced(5, 8),
            Constant(scales(5)),
            Constant(np.zeros(5, np.int8)),
            Constant(9 * codes(np.int32, 5)),
            *RESULT,
        ),
        {"transB": 1, "alpha": 0.5},
    ),
    "MatMulIntegerToFloat": ((X, reduced(8, 5), X_SCALE, scales(5), X_ZERO, None, normal(5)), {}),
    "DynamicQuantizeMatMul": ((normal(2, 3, 8), reduced(8, 5), scales(5), None, normal(5)), {}),
    "QAttention": (
        (X, reduced(8, 24), normal(24), X_SCALE, scales(24), None, X_ZERO),
        {"num_heads": 2},
    ),
}


def assert_within_a_code(got, wanted):
    if wanted.dtype.kind == "f":
        assert_same([got], [wanted])
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    differences = np.abs(np.int32(got) - wanted)
    assert differences.max() <= 1
    assert differences.mean() < 0.2


@pytest.mark.parametrize("op_type", some_of(CONTRIBUTED, 5))
def test_onnx_runtimes_own_operators(loaded, op_type):
    operands, attributes = CONTRIBUTED[op_type]
    graph, feeds = node_model(op_type, *operands, **attributes, **MICROSOFT)
    assert_within_a_code(loaded(graph)(feeds), *peer_session(graph).run(None, feeds))


@pytest.mark.parametrize("version", [11, costly(13)])
def test_qlinear_softmax(loaded, version):
    graph, feeds = node_model("QLinearSoftmax", *quantised(2, 3, 4), *FRACTION, **MICROSOFT)
    own = {"axis": 1, "opset": version}
    graph.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in own.items())
    assert_within_a_code(loaded(graph)(feeds), *peer_session(graph).run(None, feeds))


@pytest.mark.parametrize("of_scales", [(2, 12), costly((2,))])
def test_a_quantised_lstm_is_that_of_its_real_weights(of_scales):
    x, bias, start = normal(4, 2, 5), Constant(normal(2, 24)), normal(2, 2, 3)
    weights = codes(np.int8, 2, 5, 12, limit=128), codes(np.int8, 2, 3, 12, limit=128)
    steps = scales(*of_scales) / 4, scales(*of_scales) / 8
    zero = Constant(np.zeros(of_scales, np.int8))
    options = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    others = bias, None, start, None, None
    parameters = Constant(steps[0]), zero, Constant(steps[1]), zero
    operands = x, *map(Constant, weights), *others, *parameters
    graph, feeds = node_model("DynamicQuantizeLSTM", *operands, **options, **MICROSOFT)
    pairs = zip(weights, steps, strict=True)
    real = (Constant(w.swapaxes(1, 2) * step.reshape(2, -1, 1)) for w, step in pairs)
    plain, _ = node_model("LSTM", x, *real, *others, **options)
    results = InferenceSession(graph.SerializeToString()).run(None, feeds)
    assert_same(results, peer_session(plain).run(None, feeds))
    assert_same(results, peer_session(graph).run(None, feeds), 1e-2)


NETWORK = """
conv(16, kernel_size=3, padding=1)
relu()
max_pool(2)
resblock(16, norm="none")
conv(16, kernel_size=3, padding=1, groups=16)
global_avg_pool()
linear(10)
"""


@pytest.mark.parametrize("form", [costly("QDQ"), costly("QOperator"), costly("dynamic")])
def test_what_onnx_runtimes_quantiser_writes(tmp_path, form):
    from onnxruntime import quantization as tools

    source, path, x = tmp_path / "float.onnx", tmp_path / "small.onnx", normal(2, 3, 8, 8)
    sw.export(sw.resolve(NETWORK, input_shape=x.shape), source, seed=0)
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8)
    else:

        class Reader(tools.CalibrationDataReader):
            calls = iter([{"x": x}])

            def get_next(self):
                return next(self.calls, None)

        options = {
            "per_channel": True,
            "reduce_range": True,
            "activation_type": tools.QuantType.QUInt8,
        }
        tools.quantize_static(source, path, Reader(), tools.QuantFormat[form], **options)
    model = sw.load(path)
    assert_same([model(x)], peer_session(path).run(None, {"x": x}), 0.01)
    assert len(instructions(model)) == 4
    model.save(tmp_path / "saved.safetensors")
    assert sw.load(tmp_path / "saved.safetensors")(x).tobytes() == model(x).tobytes()
