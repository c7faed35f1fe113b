"""Operators that are a user's `nn.Module`."""

import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import network, parameter_counts

REGISTRY = sw.Registry.builtins()
X = torch.arange(6.0).reshape(2, 3)


@REGISTRY.operator(
    "widen",
    shape="x[B, ..., D] -> out[B, ..., 2*D]",
    summary="Doubles the width.",
    args={"gain": sw.Arg(float, 1.0, help="A factor.")},
)
class Widen(nn.Module):
    def __init__(self, gain, D):  # noqa: N803
        super().__init__()
        self.gain = gain
        self.layers = nn.Sequential(nn.Linear(D, 2 * D))
        self.offset = nn.Parameter(torch.zeros(2 * D), requires_grad=False)

    def forward(self, x):
        return self.gain * self.layers(x) + self.offset


@REGISTRY.operator(
    "signs",
    shape="x[B, D] -> plus[B, D], minus[B, D]",
    summary="Gives x and -x.",
    args={"form": sw.Arg(str, help="What to return.")},
)
class Signs(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form
        self.one = torch.ones(()).item()  # Which the meta device cannot do.

    def forward(self, x):
        return {
            "tuple": (x, -x),
            "list": [x, -x],
            "dict": {"minus": -x, "plus": x},
            "one": x,
            "narrow": (x, x[:, :1]),
            "short": (x, x[:1]),
        }[self.form]


def made(source, **options):
    options = {"input_shape": ("B", 3), "initialization_seed": 0} | options
    return network(source, registry=REGISTRY, **options)


def test_it_is_solved_through_built_and_counted():
    module = made("linear()\nwiden(2.0)", output_shape=("B", 10))
    assert type(module[1]) is Widen
    assert_close(module(X), 2 * module[1].layers(module[0](X)))
    assert parameter_counts(module.plan) == {"n0": 20, "n1": 70}
    assert list(module.state_dict()) == list(module.plan.state)


def test_init_trainable_and_tie_reach_its_parameters():
    module = made(
        'linear(3, name="a")\n'
        'b = widen(init={"layers.0.bias": 3},'
        ' trainable={"layers.0.weight": False, "offset": True})\n'
        'linear(6, name="c", tie={"bias": "b.offset"})'
    )
    layer = module["b"].layers[0]
    assert (layer.bias.tolist(), layer.weight.requires_grad) == ([3] * 6, False)
    assert module["c"].bias is module["b"].offset
    assert module["b"].offset.requires_grad
    assert not made("widen()")[0].offset.requires_grad
    with pytest.raises(sw.ShapewrightError, match=r"did you mean layers\.0\.bias"):
        made('widen(init={"layers.0.bais": 3})')


@pytest.mark.parametrize("form", ["tuple", "list", "dict"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda module: module,
        lambda module: pickle.loads(pickle.dumps(module)),
        torch.fx.symbolic_trace,
        lambda module: torch.compile(module, fullgraph=True, backend="eager"),
    ],
)
def test_several_outputs(form, convert):
    torch.compiler.reset()
    assert_close(convert(made(f'a, b = signs("{form}")\nsub(a, b)'))(X), 2 * X)


@pytest.mark.parametrize(
    ("form", "words"),
    [("one", "a tensor for plus"), ("narrow", "[2, 1] for minus"), ("short", "[1, 3] for minus")],
)
def test_a_result_that_breaks_the_declaration_is_blamed_on_its_line(form, words):
    with pytest.raises(sw.ShapewrightError) as caught:
        made(f'relu()\na, b = signs("{form}")\nsub(a, b)')(X)
    assert (caught.value.code, caught.value.line) == ("E_RUNTIME", 2)
    assert words in caught.value.message


def test_dtype_and_device():
    module = made("widen()", dtype="bfloat16", device="meta")
    assert {(p.dtype, p.is_meta) for p in module.parameters()} == {(torch.bfloat16, True)}


@pytest.mark.parametrize("use", [sw.compile, sw.Plan.lower, sw.Plan.to_python_source])
def test_only_pytorch_runs_it(use):
    with pytest.raises(sw.ShapewrightError, match="widen") as caught:
        use(made("relu()\nwiden()").plan)
    assert (caught.value.code, caught.value.line) == ("E_UNSUPPORTED", 2)


def holding(make):
    registry = sw.Registry.builtins()

    @registry.operator("hold", shape="x[B, D] -> out[B, D]", summary="Holds something.")
    class Hold(nn.Identity):
        def __init__(self):
            super().__init__()
            self.held = make()

    return {"input_shape": ("B", 3), "registry": registry}


LINEAR, NORM, RELU = nn.Linear(3, 3), nn.BatchNorm1d(3, affine=False), nn.ReLU()


@pytest.mark.parametrize(
    "make", [lambda: LINEAR, lambda: NORM, lambda: nn.Parameter(LINEAR.weight.data[1:])]
)
def test_two_nodes_cannot_hold_one_tensor(make):
    with pytest.raises(sw.ShapewrightError, match="of the node n0") as caught:
        network("hold(); hold()", **holding(make))
    assert (caught.value.code, caught.value.node) == ("E_REGISTRY", "n1")


def test_they_can_if_it_is_tied_and_they_can_hold_one_module_without_state():
    tied = network('hold(); hold(tie={"held": "n0.held"})', **holding(lambda: LINEAR.bias))
    assert tied.plan.parameter_count == 3
    assert_close(network("hold(); hold()", **holding(lambda: RELU))(X), X)
