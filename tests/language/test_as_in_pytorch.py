"""Tensor syntax, axes and lists mean what they do in PyTorch and Python."""

import numpy as np
import pytest
import torch
from support import backends

import shapewright as sw

SHAPE = ("B", 3, 4, 5)
SAME_TEXT = [
    "x ** 2 + 2 ** x",
    "x @ transpose(x, -1, -2)",
    "x @ transpose(x[:, :1], -1, -2)",
    "x[:, 0, 0] @ x[:, 1, 1].T",
    "x[:, None, 1, ..., None, 2:, None]",
    "x[..., None, 0, None, :]",
    "x[None] - x[:, None]",
    "x[:, :1] / x[..., :1] * x[:, :, 1:2] + x",
    "x[:, 0, 0, 0] * 2",
    "x[:, None, None, None, None]",
    "roll(x, 7, -1) + roll(x, shifts=(-1, 4, 1), dims=(1, 2, 0))",
    "mean(x, dim=-1) + sum(x, axis=-1) + softmax(x, dim=-3)[..., 0]",
]


@pytest.mark.parametrize("text", SAME_TEXT)
def test_an_expression_gives_what_pytorch_gives(text):
    plan = backends.plan_of(text, SHAPE)
    inputs = backends.random_inputs(plan)
    expected = eval(text, {**vars(torch), "x": torch.from_numpy(inputs["x"])})
    backends.assert_gives(expected, plan, {}, inputs)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("concat(x, x, dim=-2)", lambda _, x: torch.cat([x, x], -2)),
        (
            'where(cast(relu(x[:, :1]), "bool"), x, -x[..., :1])',
            lambda _, x: x.where(x[:, :1] > 0, -x[..., :1]),
        ),
        ("permute(-1, 1, -2)", lambda _, x: x.permute(0, 3, 1, 2)),
        ("a, b = split(2, axis=-1)\nout = b", lambda _, x: x[..., 2:]),
        ("a, b = chunk(2, axis=-2)\na * b", lambda _, x: x[:, :, :2] * x[:, :, 2:]),
        ("linear(2)", lambda state, x: x @ state["weight"].T + state["bias"]),
    ],
)
def test_axes_count_from_the_end(text, reference):
    backends.assert_matches(reference, text, SHAPE, ["torch", "interpreter"])


@pytest.mark.parametrize(
    "layer",
    [
        "linear(3)",
        "layer_norm()",
        "rms_norm()",
        "batch_norm()",
        "instance_norm()",
        "group_norm(2)",
        "feed_forward(4)",
        "moe(2, 4)",
    ],
)
@pytest.mark.parametrize("shape", [("B", 2, 3, 4), ("B", 2, 1, 2, 1, 3, 2, 4)])
def test_layers_take_any_rank(layer, shape):
    plan = backends.plan_of(layer, shape)
    state, inputs = backends.random_state(plan), backends.random_inputs(plan)
    expected = backends.run("torch", plan, state, inputs)
    backends.assert_gives(expected, plan, state, inputs, ["interpreter"])


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("h = x\nh += relu()\nh *= 2\nh **= 3", "pow(scale(add(x, relu()), 2), 3)"),
        ("n = 7\nn //= 2\nconv(n, 3)", "conv(3, kernel_size=3)"),
        ("deconv(2, (1, 2))", "deconv(2, kernel_size=(1, 2))"),
        ("concat(x, x, dim=2)", "concat(x, x, axis=2)"),
        ("softmax(axis=1)", "softmax(dim=1)"),
        ("s = [x]\ns.append(relu())\ns += [tanh()]\nconcat(s)", "concat(x, relu(), tanh())"),
        ("s = [x, relu()]\nt = s\nt.pop(0)\ns[0] * len(s)", "scale(relu(), 1)"),
        ("s = (2,)\nt = s\nt += (3,)\nlinear(s[-1])", "linear(2)"),
        ("s = [2]\nfor n in s:\n s.append(n + 1)\nlinear(s.pop())", "linear(3)"),
        ("for a, b in zip([2, 4], (3, 1, 9)):\n conv(a, b)", "conv(2, 3)\nconv(4, 1)"),
        ("linear(2 if [1, [2]] == (1,) + [(2,)] else 3)", "linear(2)"),
    ],
)
def test_two_spellings_give_one_plan(short, long):
    first, second = (backends.plan_of(text, SHAPE) for text in (short, long))
    assert first.semantic_digest == second.semantic_digest


def test_an_open_size_that_meets_a_one_is_one_unless_something_says_otherwise():
    gated = "h = linear(x)\nh = h * linear(x, 1)"
    assert backends.plan_of(gated, ("B", 4)).output_shape == ("B", 1)
    assert backends.plan_of(gated, ("B", 4), ("B", 7))["n0"].args["out_features"] == 7
    asked = f"{gated}\nif h.shape[1] == 1:\n relu()"
    assert len(backends.plan_of(asked, ("B", 4)).nodes) == 4
    with pytest.raises(sw.ShapewrightError, match="E_CONSTRAINT"):
        backends.plan_of(asked, ("B", 4), ("B", 7))


def test_a_size_that_varies_does_not_stretch():
    plan = backends.plan_of("a + b", {"a": ("B", "S"), "b": ("B", "T")})
    with pytest.raises(sw.ShapewrightError, match="E_CONSTRAINT"):
        plan.bind(S=1, T=3)


def test_trainable_on_a_macro_is_the_default_of_all_within():
    plan = sw.resolve("""
        input([B, 4])
        def inner():
            linear(4, name="fc")
        def outer():
            inner(name="kept")
            inner(name="thawed", trainable=True)
            linear(4, name="part", trainable={"bias": True})
            batch_norm(name="norm")
        outer(name="a", trainable=False)
        linear(4, name="head")
    """)
    trained = {"a_thawed_fc.weight", "a_thawed_fc.bias", "a_part.bias", "head.weight", "head.bias"}
    for each in plan, sw.Plan.from_json(plan.to_json()):
        assert {f"{e.node}.{e.path}" for e in each.state.values() if e.trainable} == trained


def test_detach_stops_the_gradient():
    plan = backends.plan_of("h = linear(4)\nh + detach(linear(x, 4))", ("B", 4))
    state, x = backends.random_state(plan), np.ones((2, 4), np.float32)
    trainer = sw.Trainer(plan, loss="mse", optimizer=sw.SGD(lr=0.1), weights=state, threads=1)
    trainer.step(x, x)
    changed = {key for key, value in trainer.state_dict().items() if (value != state[key]).any()}
    assert changed == {"nodes.n_n0.weight", "nodes.n_n0.bias"}


def test_randn_like_draws_anew_in_training_and_is_zero_in_eval():
    plan = backends.plan_of("linear(4) * 0 + randn_like(x) - randn_like(x)", ("B", 4))
    state, x = backends.random_state(plan), np.zeros((5000, 4), np.float32)
    backends.assert_gives(x, plan, state, x)
    trainer = sw.Trainer(plan, loss="mse", weights=state, threads=1, seed=0)
    variances = [trainer.step(x, x) for _ in range(2)]
    torch.manual_seed(0)
    variances.append(backends.torch_module(plan, state).train()(torch.from_numpy(x)).var().item())
    assert variances == pytest.approx([2, 2, 2], abs=0.08)
    assert variances[0] != variances[1]


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("x ** x", "E_SYNTAX", "a tensor and a number"),
        ("(-2) ** x", "E_ARGUMENT", "must be positive"),
        ("x @ 2", "E_ARGUMENT", "cannot apply @"),
        ("linear(2 @ 2)", "E_ARGUMENT", "cannot apply @"),
        ("relu(x.T)", "E_CONSTRAINT", "not a tensor of rank 4"),
        ("x + x[:, 0]", "E_CONSTRAINT", "rank"),
        ("x[:, None, None, None, None, None]", "E_CONSTRAINT", "ranks are 1 to 8"),
        ("h += x", "E_NAME", "h is not defined"),
        ("N = 1\nN += 1\nrelu()", "E_BINDING", "set twice"),
        ("x[:, 0] += 1", "E_SYNTAX", "only a name"),
        ("mean(dim=1, axis=1)", "E_ARGUMENT", "dim and axis are one argument"),
        ("mean(-4)", "E_ARGUMENT", "is the batch axis"),
        ("sum(axis=-5)", "E_ARGUMENT", "not an axis of a tensor of rank 4"),
        ("roll((1, 1), 2)", "E_ARGUMENT", "one shift for each axis"),
        ("s = []\nx + s.pop()", "E_ARGUMENT", "this list is empty"),
        ("s = [x]\nx + s.pop(1)", "E_ARGUMENT", "has no item 1"),
        ("S = []\nS.append(1)\nrelu()", "E_SYNTAX", "append changes a list"),
        ("s = []\ns.append(s)\nrelu()", "E_RESOURCE", "holds itself"),
        ("s = [1]\nfor _ in range(99):\n s += s\nrelu()", "E_RESOURCE", "too large"),
        ("linear(len(x))", "E_SYNTAX", "takes a list or a tuple"),
        ("def f():\n relu()\nf(trainable=0)", "E_TRAINABILITY", "True or False"),
    ],
)
def test_a_mistake_is_named(text, code, message):
    with pytest.raises(sw.ShapewrightError) as refusal:
        backends.plan_of(text, SHAPE)
    assert (refusal.value.code, message in refusal.value.message) == (code, True), refusal.value


def test_an_update_is_not_wrapped_in_a_call_by_a_fix():
    with pytest.raises(sw.ShapewrightError) as refusal:
        backends.plan_of("x += relu()", SHAPE, ("B", 60))
    assert "flatten()" in refusal.value.fix
    assert not refusal.value.edits
