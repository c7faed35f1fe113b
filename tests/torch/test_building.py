"""The options of a build, and what a config says about state."""

import math

import pytest
import torch
from support.torch_networks import NETWORKS, built, gradients, sample
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import (
    GraphModule,
    Network,
    build,
    network,
    network_file,
    network_from_callable,
    parameter_counts,
)

RESIDUAL = """
h = linear(3, name="first")
for _ in range(2):
    linear(h, 5, name="up")
    relu()
    h = add(h, linear(3, name="down"))
"""


def small(source, **options):
    return network(source, input_shape=("B", 3), initialization_seed=0, **options)


def test_text_file_function_and_plan_give_one_network(tmp_path):
    (path := tmp_path / "net.hndl").write_text("linear(4)\nrelu()")
    options = {"input_shape": ("B", 3), "initialization_seed": 0}
    first, x = small(path.read_text()), torch.randn(2, 3)
    others = (
        network_file(path, **options),
        network_from_callable(lambda x: sw.ops.relu(sw.ops.linear(x, 4)), **options),
        build(first.plan, initialization_seed=0),
    )
    assert [isinstance(each, Network) for each in others] == [True, True, False]
    for other in others:
        assert isinstance(other, GraphModule)
        assert_close(other(x), first(x))


def test_a_seed_gives_the_draws_of_the_layers_by_hand_and_spares_the_global_generator():
    before = torch.get_rng_state()
    module = small("linear(4, spectral_norm=True)\nrelu()\nlinear(2)")
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(0)
    by_hand = nn.Sequential(spectral_norm(nn.Linear(3, 4)), nn.ReLU(), nn.Linear(4, 2))
    assert_close(list(module.parameters()), list(by_hand.parameters()), rtol=0, atol=0)
    assert module.build_receipt["state_bytes"] == (26 + 7) * 4
    assert module.build_receipt["seed_mode"] == "isolated"


@pytest.mark.parametrize(
    ("scheme", "mean", "std"),
    [
        ("0.25", 0.25, 0),
        ("normal(mean=1, std=0.1)", 1, 0.1),
        ("uniform(a=1, b=2)", 1.5, 12**-0.5),
        ("truncated_normal(std=1, a=0, b=9)", (2 / math.pi) ** 0.5, (1 - 2 / math.pi) ** 0.5),
        ("xavier_uniform(gain=2)", 0, 2 * (2 / 500) ** 0.5),
        ("xavier_normal()", 0, (2 / 500) ** 0.5),
        ("kaiming_uniform()", 0, (2 / 100) ** 0.5),
        ('kaiming_normal(mode="fan_out", nonlinearity="tanh")', 0, 5 / 3 / 20),
        ("orthogonal(gain=3)", 0, 3 / 20),
    ],
)
def test_init_schemes(scheme, mean, std):
    source = f'linear(400, init={{"weight": {scheme}}})'
    weight = network(source, input_shape=("B", 100), initialization_seed=0)[0].weight
    assert weight.mean().item() == pytest.approx(mean, abs=0.02 * std + 1e-7)
    assert weight.std().item() == pytest.approx(std, rel=0.02)


def test_trainable_freezes_a_node_or_a_path():
    module = small('linear(4, trainable=False)\nlinear(2, trainable={"bias": False})')
    module(torch.randn(2, 3)).sum().backward()
    assert [key for key, p in module.named_parameters() if p.grad is not None] == [
        "nodes.n_n1.weight"
    ]


def test_a_tied_tensor_has_two_keys_counts_once_and_stays_tied():
    module = built("transformer").double()
    assert module["head"].weight is module["tokens"].weight
    assert module.state_dict().keys() == module.plan.state.keys()
    assert sum(p.numel() for p in module.parameters()) == module.plan.parameter_count
    assert sum(parameter_counts(module.plan).values()) == module.plan.parameter_count + 11 * 8


def test_train_and_eval():
    module, x = small("batch_norm(momentum=1.0)\ndropout(0.5)"), torch.randn(400, 3) + 5
    assert 0.4 < (module(x) == 0).float().mean() < 0.6
    assert_close(module[0].running_mean, x.mean(0))
    assert_close(module.eval()(x), (x - x.mean(0)) / (x.var(0) + 1e-5).sqrt())


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_plan_is_the_float32_one_rounded(name, dtype):
    module = built(name, dtype=str(dtype).removeprefix("torch.")).eval()
    wide, x = built(name).eval(), sample(name)
    assert_close(list(module.parameters()), [p.to(dtype) for p in wide.parameters()])
    result = module(x.to(dtype) if x.is_floating_point() else x)
    assert result.dtype == dtype
    assert_close(result.float(), wide(x), rtol=0.05, atol=0.1)


def test_checkpointing_keeps_fewer_tensors_and_the_same_gradients():
    def run(module):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            result = module(sample("transformer"))
        return len(kept), gradients(module, result)

    module = built("transformer", checkpoint=True)
    aliases = {module.plan[each].operator.alias for each in module.checkpoint_nodes}
    assert aliases == {"attention", "transformer_block"}
    (few, recomputed), (many, expected) = run(module), run(built("transformer"))
    assert few < many / 2
    assert_close(recomputed, expected)
    assert built("transformer", checkpoint=["head"]).checkpoint_nodes == {"head"}


def test_depth_scaled_shrinks_the_last_weight_of_each_branch():
    scaled = small(RESIDUAL, init_policy="depth_scaled").state_dict()
    for key, value in small(RESIDUAL).state_dict().items():
        is_last = key in ("nodes.n_down0.weight", "nodes.n_down1.weight")
        assert_close(scaled[key], value / 2 if is_last else value)


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        ('x + attention(2, qk_norm="rms_norm")', ["o_proj.weight"]),
        ("x + moe(2, 3)", ["experts.0.down.weight", "experts.1.down.weight"]),
        ("a, b = joint_attention(x, x, 2)\nmul(x + a, b)", ["x_out_proj.weight"]),
        ("x + fresh()", ["weight"]),
        ("x + trained()", []),
    ],
)
def test_depth_scaled_goes_by_the_order_of_use_and_spares_trained_modules(source, paths):
    registry = sw.Registry.builtins()
    for alias in ("fresh", "trained"):
        fields = {"shape": "x[B, ...] -> out[B, ...]", "trainable": alias == "fresh"}

        @registry.operator(alias, summary="A linear layer.", **fields)
        class Square(nn.Linear):
            def __init__(self):
                super().__init__(4, 4)

    plan = sw.resolve(source, input_shape=("B", 3, 4), registry=registry)
    plain, scaled = (
        build(plan, initialization_seed=0, init_policy=policy).nodes["n_n0"].state_dict()
        for policy in ("default", "depth_scaled")
    )
    assert [path for path in plain if not torch.equal(plain[path], scaled[path])] == paths


def test_a_truncated_normal_needs_a_range_that_float32_can_tell_apart():
    with pytest.raises(sw.ShapewrightError, match="a < b"):
        sw.truncated_normal(a=0, b=1e-60)


def test_param_groups_decay_only_matrices():
    source = 'embedding(5, 4)\npos_embed(6)\nlayer_norm()\nlinear(2, name="head")'
    module = network(source, input_shape=("B", 6), input_dtype="int64")
    decayed, exempt = module.param_groups(weight_decay=0.1)
    assert (decayed["weight_decay"], exempt["weight_decay"]) == (0.1, 0)
    assert [id(p) for p in decayed["params"]] == [id(module["head"].weight)]
    assert len(exempt["params"]) == 5


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"device": "abacus"}, "E_SCHEMA"),
        ({"device": "cuda:99"}, "E_RUNTIME"),
        ({"initialization_seed": 1.5}, "E_SCHEMA"),
        ({"initialization_seed": True}, "E_SCHEMA"),
        ({"checkpoint": "n0"}, "E_ARGUMENT"),
        ({"checkpoint": ["nope"]}, "E_ARGUMENT"),
        ({"init_policy": "deep"}, "E_ARGUMENT"),
        ({"limits": {"max_state_bytes": 8}}, "E_RESOURCE"),
        ({"registry": sw.Registry()}, "E_STATE_VERSION"),
        ({"registry": "builtins"}, "E_REGISTRY"),
    ],
)
def test_bad_options(options, code):
    with pytest.raises(sw.ShapewrightError) as caught:
        build(sw.resolve("linear(4)", input_shape=("B", 3)), **options)
    assert caught.value.code == code


@pytest.mark.parametrize("name", ["self", "torch", "nn", "v0", "range_", "cache", "getattr"])
def test_names_that_generated_code_uses_are_free_for_inputs_and_nodes(name):
    module = network(
        f'a = relu({name}, name="{name}")\nadd(a, y)', input_shape={name: ("B", 2), "y": ("B", 2)}
    )
    x = torch.tensor([[-1.0, 2.0]])
    assert module(**{name: x, "y": x}).tolist() == [[-1, 4]]


def test_exported_source_imports_only_torch_and_keeps_ties_and_overrides():
    source = """
    linear(3, name="a", init={"bias": 2})
    linear(3, tie={"weight": "a.weight"}, trainable={"bias": False})
    """
    text, namespace = small(source).plan.to_python_source("Net"), {}
    assert {
        line.split()[1].partition(".")[0] for line in text.splitlines() if "import " in line
    } == {"torch"}
    exec(text, namespace)
    first, second = namespace["Net"]().nodes.values()
    assert first.weight is second.weight
    assert (first.bias.tolist(), second.bias.requires_grad) == ([2, 2, 2], False)
    with pytest.raises(sw.ShapewrightError, match="name of the class"):
        small("relu()").plan.to_python_source("Net; import os")


@pytest.mark.parametrize("function", [build, parameter_counts])
def test_text_is_not_a_plan(function):
    with pytest.raises(sw.ShapewrightError, match=f"{function.__name__} takes a plan"):
        function("linear(4)")


def test_what_is_shared_stays_so_in_another_dtype_and_off_the_meta_device():
    source = "input([B, 4])\n@shared\ndef f(h):\n    batch_norm(linear(h, 4))\nf(f(x))"
    namespace = {}
    exec(sw.resolve(source).to_python_source(), namespace)
    assigned = network(source, device="meta")
    assigned.load_state_dict(network(source).state_dict(), assign=True)
    for module in (
        assigned,
        network(source).double(),
        network(source, dtype="bfloat16"),
        network(source, device="meta").to_empty(device="cpu"),
        namespace["Model"]().half(),
    ):
        assert (len(list(module.parameters())), len(list(module.buffers()))) == (4, 3)
