"""No operator's module assumes the CPU, float32, a batch with samples in it, or eager execution."""

import functools
import pickle

import onnxruntime
import pytest
import torch
from support.extent import some_of
from torch.testing import assert_close

import shapewright as sw
from shapewright.testing import check_build_and_run, example_cases, example_contract
from shapewright.testing.examples import random_inputs, with_small_sizes
from shapewright.torch import build

REGISTRY = sw.Registry.builtins()
EXAMPLES = {
    f"{operator.alias}-{operator.examples.index(example)}": (operator, example)
    for operator, example in example_cases(REGISTRY, network=False)
}
each_example = pytest.mark.parametrize("name", EXAMPLES)


@functools.cache
def case(name):
    """An example's module in eval mode, inputs for it, and its results."""
    _, example = EXAMPLES[name]
    plan = sw.resolve(example.source, **example_contract(example))
    module = build(plan, initialization_seed=0).eval()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        for parameter in module.parameters():  # A gate that starts at 0 would hide its branch.
            parameter.add_(0.05 * torch.randn_like(parameter))
        inputs = [x.detach() for x in random_inputs(with_small_sizes(plan))]
        return module, inputs, module(*inputs)


def tensors(result):
    return list(result.values()) if isinstance(result, dict) else [result]


def backward(result):
    if live := [each.sum() for each in tensors(result) if each.requires_grad]:
        sum(live).backward()


def with_gradients(inputs):
    return [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]


@each_example
def test_training_on_the_meta_device(name):
    module, inputs, expected = case(name)
    result = build(module.plan, device="meta")(*with_gradients(x.to("meta") for x in inputs))
    backward(result)
    assert [(y.shape, y.is_meta) for y in tensors(result)] == [
        (y.shape, True) for y in tensors(expected)
    ]


@each_example
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_plans(name, dtype):
    operator, example = EXAMPLES[name]
    try:
        plan = sw.resolve(example.source, **example_contract(example, dtype=dtype))
    except sw.ShapewrightError:
        assert "float" in example.source  # It names the dtype that it is written for.
    else:
        check_build_and_run(REGISTRY, operator, example, plan=plan)


@each_example
def test_autocast(name):
    module, inputs, expected = case(name)
    with torch.autocast("cpu", torch.bfloat16):
        result = module(*with_gradients(inputs))
    backward(result)
    for actual, wanted in zip(tensors(result), tensors(expected), strict=True):
        error = (actual.float() - wanted.float()).abs().mean()
        assert error <= 0.05 * wanted.float().abs().mean()


@each_example
def test_an_empty_batch(name):
    module, inputs, expected = case(name)
    if "B" in module.plan.symbols:
        result = build(module.plan)(*with_gradients(x[:0] for x in inputs))
        backward(result)
        assert [y.shape for y in tensors(result)] == [y[:0].shape for y in tensors(expected)]


@each_example
def test_pickling_and_fx_tracing(name):
    module, inputs, expected = case(name)
    assert_close(torch.fx.symbolic_trace(pickle.loads(pickle.dumps(module)))(*inputs), expected)


@each_example
def test_exported_source_is_the_same_network(name):
    module, inputs, expected = case(name)
    namespace = {}
    exec(module.plan.to_python_source(), namespace)
    plain = namespace["Model"]().eval()
    plain.load_state_dict(module.state_dict())
    assert_close(plain(*inputs), expected)


@pytest.mark.parametrize("name", some_of([name for name in EXAMPLES if name.endswith("-0")], 40))
def test_compiling_to_one_graph(name):
    module, inputs, expected = case(name)
    torch.compiler.reset()
    assert_close(torch.compile(module, fullgraph=True, backend="eager")(*inputs), expected)


@each_example
@pytest.mark.filterwarnings("ignore")  # The exporter is deprecated, and warns of each traced size.
def test_the_older_onnx_exporter(name, tmp_path):
    (module, inputs, expected), path = case(name), tmp_path / "model.onnx"
    arrays = {f"input{k}": x.numpy() for k, x in enumerate(inputs)}
    torch.onnx.export(module, tuple(inputs), path, input_names=list(arrays), dynamo=False)
    session = onnxruntime.InferenceSession(path)
    results = session.run(None, {each.name: arrays[each.name] for each in session.get_inputs()})
    assert_close(list(map(torch.from_numpy, results)), tensors(expected), rtol=1e-4, atol=1e-4)
