"""Activations and arithmetic on every back end, against plain PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends
from support.backends import BACKENDS, assert_gives, assert_matches, plan_of

import shapewright as sw
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.program import Program
from shapewright.tensor import Tensor

UNARY = {
    "identity()": lambda x: x,
    "relu()": F.relu,
    "leaky_relu()": F.leaky_relu,
    "leaky_relu(-2)": lambda x: F.leaky_relu(x, -2),
    "elu()": F.elu,
    "elu(0.3)": lambda x: F.elu(x, 0.3),
    "sigmoid()": torch.sigmoid,
    "tanh()": torch.tanh,
    "silu()": F.silu,
    "gelu()": F.gelu,
    'gelu("tanh")': lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu()": lambda x: x * torch.sigmoid(1.702 * x),
    "hardswish()": F.hardswish,
    "hardsigmoid()": F.hardsigmoid,
    "mish()": F.mish,
    "softplus()": F.softplus,
    "softplus(2, threshold=1.5)": lambda x: F.softplus(x, 2, 1.5),
    "scale(-0.25)": lambda x: x * -0.25,
    "shift(1.5)": lambda x: x + 1.5,
    "clamp(-1, 3)": lambda x: x.clamp(-1, 3),
    "clamp(0, 1e300)": lambda x: x.clamp(min=0),
    "exp()": torch.exp,
    "log()": torch.log,
    "sqrt()": torch.sqrt,
    "abs()": torch.abs,
    **{f"pow({p})": lambda x, p=p: x**p for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 0.3, 2.2)},
}
ORDINARY = [-200, -90, -20.5, -3, -1, -0.3, -1e-4, 0, 1e-4, 0.7, 1, 2.5, 3, 20.5, 80, 200]
EXTREME = [math.nan, math.inf, -math.inf, 1e30, -1e30, 1e-30]


@pytest.mark.parametrize("source", UNARY)
@torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
def test_values_over_the_whole_range(source):
    # With AVX-512, oneDNN's gelu makes NaN of infinity.
    x = np.array([ORDINARY + EXTREME], np.float32)
    # Float64 is the judge: PyTorch's own float32 kernels differ among themselves at the extremes.
    expected = UNARY[source](torch.from_numpy(x).double()).float().numpy()
    plan = plan_of(source, ("B", "N"))
    for backend in BACKENDS:
        actual = backends.run(backend, plan, {}, x)["output"]
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=backend)


def ir_gradient(plan, x):
    program = plan.lower()
    (share,) = gradients(Tensor(program.outputs["output"]).sum().node, [program.inputs["x"]])
    return interpret(Program(program.inputs, {"share": share}), {"x": x})["share"]


@pytest.mark.parametrize("source", UNARY)
def test_the_irs_gradient_at_kinks_and_far_out(source):
    x = torch.tensor([ORDINARY], requires_grad=True)
    (expected,) = torch.autograd.grad(UNARY[source](x).sum(), x)
    actual = ir_gradient(plan_of(source, x.shape), x.detach().numpy())
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6)


def test_a_vector_of_zeros_has_a_finite_gradient_through_l2_norm():
    actual = ir_gradient(plan_of("l2_norm(eps=0.5)", (1, 3)), np.zeros((1, 3), np.float32))
    assert actual.tolist() == [[2, 2, 2]]


def snake(alpha, x, eps=1e-9):
    return x + torch.sin(alpha * x) ** 2 / (alpha + eps)


@pytest.mark.parametrize(
    ("source", "shape", "reference"),
    [
        ("softmax(1)", ("B", 3, "T"), lambda _, x: x.softmax(1)),
        ("log_softmax()", ("B", 3, 5), lambda _, x: x.log_softmax(-1)),
        ("log_softmax(-3)", ("B", 3, 2, 5), lambda _, x: x.log_softmax(1)),
        ("prelu()", ("B", 5), lambda s, x: F.prelu(x, s["weight"])),
        ("prelu(...)", ("B", 3, "H", 3), lambda s, x: F.prelu(x, s["weight"])),
        ("learned_scale()", ("B", 2, 3), lambda s, x: x * s["gamma"]),
        (
            "dy_tanh()",
            ("B", 2, 3),
            lambda s, x: s["gamma"] * torch.tanh(s["alpha"] * x) + s["beta"],
        ),
        ("dy_tanh(affine=False)", ("B", "D"), lambda s, x: torch.tanh(s["alpha"] * x)),
        ("snake(eps=0.5)", ("B", 3), lambda s, x: snake(s["alpha"], x, 0.5)),
        ("snake(3)", ("B", 3, 3, 3), lambda s, x: snake(s["alpha"][:, None, None], x)),
        ("snake(dim=3)", ("B", 2, 3), lambda s, x: snake(s["alpha"], x)),
        ("snake(3, axis=-1)", ("B", 3, 3), lambda s, x: snake(s["alpha"], x)),
        ("constant(2, 3, value=-1.5)", ("B", 4), lambda _, x: torch.full((len(x), 2, 3), -1.5)),
        ("parameter(2, 3)", ("B", 4), lambda s, x: s["weight"].expand(len(x), 2, 3)),
        ("dropout(0.5)", ("B", 4), lambda _, x: x),
        ("drop_path(1.0)", ("B", 4), lambda _, x: x),
    ],
)
def test_one_input(source, shape, reference):
    assert_matches(reference, source, shape)


def test_snake_keeps_its_axis_when_a_size_is_bound_to_the_number_of_channels():
    plan = plan_of("snake(3)", ("B", "T", 3))
    state, inputs = backends.random_state(plan), backends.random_inputs(plan, T=3)
    expected = snake(*map(torch.from_numpy, (*state.values(), inputs["x"])))
    for each in (plan, plan.bind(T=3)):
        assert_gives(expected, each, state, inputs)


@pytest.mark.parametrize(
    ("source", "shapes", "reference"),
    [
        ("sub(a, b)", [("B", "T", 3)] * 2, torch.sub),
        ("mul(a, b)", [("B", 3)] * 2, torch.mul),
        ("div(a, b)", [("B", 3)] * 2, torch.div),
        ("broadcast_add(a, b)", [("B", 1, 3), ("B", "T", 1)], torch.add),
        ("broadcast_mul(a, b)", [("B", 2, 1, 3), ("B", 1, 4, 3)], torch.mul),
        ("matmul(a, b)", [("B", 2, 3, "T", 4), ("B", 2, 3, 4, 5)], torch.matmul),
        ("2 / a - (1 - b) / 4", [("B", 3)] * 2, lambda a, b: 2 / a - (1 - b) / 4),
    ],
)
def test_two_inputs(source, shapes, reference):
    assert_matches(lambda _, a, b: reference(a, b), source, dict(zip("ab", shapes, strict=True)))


@pytest.mark.parametrize(
    "equation",
    ["bij->bji", "bij->bj", "bi,bj->bij", "bij,bjk->bki", "bhik,bjhk->bhij", "bi, bij, bjk -> bk"],
)
def test_einsum(equation):
    sizes = {"b": "B", "h": 2, "i": "T", "j": 3, "k": 5}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    shapes = {f"x{k}": tuple(map(sizes.get, term)) for k, term in enumerate(terms)}
    source = f'einsum({", ".join(shapes)}, "{equation}")'
    assert_matches(lambda _, *operands: torch.einsum(equation, *operands), source, shapes)


def test_where_ignores_the_value_that_it_does_not_choose():
    plan = plan_of("where(c, a, b)", dict.fromkeys("cab", ("B", 2)), input_dtype={"c": "bool"})
    a, b = np.float32([[1, math.nan]]), np.float32([[math.inf, 2]])
    assert_gives([[1, 2]], plan, {}, {"c": np.array([[True, False]]), "a": a, "b": b})


@pytest.mark.parametrize("start", ["float32", "int64", "int32", "bool"])
@pytest.mark.parametrize("end", ["compute", "float16", "float64", "int64", "int32", "bool"])
def test_cast(start, end):
    x = torch.tensor([[-2.7, -0.5, 0, 0.4, 1.1, 300.9]]).to(getattr(torch, start))
    expected = x.to(getattr(torch, end.replace("compute", "float32"))).numpy()
    plan = plan_of(f'cast("{end}")', ("B", 6), input_dtype=start)
    for backend in BACKENDS:
        actual = backends.run(backend, plan, {}, x.numpy())["output"]
        np.testing.assert_array_equal(actual, expected, backend, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "source",
    [
        'cast("float32")\ncast()\nrelu()',
        'cast("int64")\ncast("{dtype}")\nlearned_scale(init_value=1)',
        "clamp(0, 1e9)",
        "concat(x, constant(2, value=1.0))\nh = crop(0, 2)\nh + 0 * parameter(h)",
    ],
)
def test_half_plans_keep_their_dtype(source, dtype):
    plan = plan_of(source.format(dtype=dtype), ("B", 2), dtype=dtype)
    x = torch.tensor([[1, 2]], dtype=getattr(torch, dtype))
    torch.testing.assert_close(sw.torch.build(plan)(x), x)


def test_a_bfloat16_cast_rounds():
    assert_matches(lambda _, x: x.bfloat16().float(), 'cast("bfloat16")\ncast()', ("B", 8))


@pytest.mark.parametrize(
    ("source", "inputs", "expected"),
    [
        ("exp()\npad(1, 1)", {"x": [0, 1]}, [0, 1, 2.71828, 0]),
        ("pad(1, 1)\nexp()", {"x": [0, 1]}, [1, 1, 2.71828, 1]),
        ("pad(a / b, 1, 1)", {"a": [1, 2], "b": [2, 4]}, [0, 0.5, 0.5, 0]),
        ("layer_norm(affine=False)", {"x": [30000, 30002, 30004]}, [-1.22474, 0, 1.22474]),
        ("softmax()", {"x": [1e30, 1e30, -math.inf]}, [0.5, 0.5, 0]),
        ("log_softmax()", {"x": [1000, 0]}, [0, -1000]),
        ("max(1, keepdim=True)", {"x": [1, math.nan, 2]}, [math.nan]),
        ("argmax(keepdim=True)", {"x": [1, 5, 5, 2]}, [1]),
        ("argmax(keepdim=True)", {"x": [math.inf, 1, math.nan, math.nan]}, [2]),
        ("l2_norm()", {"x": [0, 0]}, [0, 0]),
    ],
)
def test_known_pitfalls(source, inputs, expected):
    plan = plan_of(source, {name: ("B", len(values)) for name, values in inputs.items()})
    assert_gives([expected], plan, {}, {name: np.float32([row]) for name, row in inputs.items()})


@pytest.mark.parametrize("source", ["elu(1e300)", "leaky_relu(1e300)", "softplus(1e300)"])
def test_a_constant_beyond_float32_is_infinite_on_every_back_end(source):
    x, plan = np.float32([[-1, 2]]), plan_of(source, ("B", 2))
    expected = [[0 if "softplus" in source else -math.inf, 2]]
    for backend in BACKENDS:
        actual = backends.run(backend, plan, {}, x)["output"]
        np.testing.assert_array_equal(actual, expected, err_msg=backend)
