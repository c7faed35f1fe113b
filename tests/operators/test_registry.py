"""What must hold for every example of every built-in operator."""

import functools

import numpy as np
import pytest
import torch
from support import backends
from torch.utils.flop_counter import FlopCounterMode

import shapewright as sw
from shapewright.dims import evaluate
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.passes import bind, to_primitives
from shapewright.ir.program import Program
from shapewright.tensor import Tensor, placeholder

OPERATORS = {operator.alias: operator for operator in sw.Registry.builtins().operators}
EXAMPLES = {
    f"{alias}-{number}": example
    for alias, operator in OPERATORS.items()
    for number, example in enumerate(operator.examples)
    if not example.network
}
each_example = pytest.mark.parametrize("name", EXAMPLES)


@functools.cache
def case(name):
    """An example's plan, with seeded state and inputs."""
    example = EXAMPLES[name]
    plan = backends.plan_of(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype
    )
    return plan, backends.random_state(plan), backends.random_inputs(plan)


@functools.cache
def torch_results(name):
    return backends.run("torch", *case(name))


@pytest.mark.parametrize("alias", OPERATORS)
def test_the_declaration_is_complete(alias):
    operator = OPERATORS[alias]
    assert operator.summary != alias
    assert operator.doc
    assert operator.examples
    assert all(arg.help for arg in operator.args.values())


@each_example
def test_it_resolves_and_calls_its_operator(name):
    plan, _, _ = case(name)
    assert name.partition("-")[0] in {node.operator.alias for node in plan.nodes}


@each_example
def test_it_survives_json(name):
    plan, _, _ = case(name)
    loaded = sw.Plan.from_json(plan.to_json())
    assert loaded.to_json() == plan.to_json()
    assert (str(loaded), loaded.requirements) == (str(plan), plan.requirements)


@each_example
def test_declared_shapes_are_the_traced_and_the_computed_ones(name):
    plan, _, _ = case(name)
    sizes = backends.sizes_for(plan)

    def at_sizes(shape):
        return tuple(evaluate(size, sizes) for size in shape)

    for node in plan.nodes:
        traced = [at_sizes(output.shape) for output in plan.tracer.trace(node).outputs]
        assert traced == [at_sizes(shape) for shape in node.output_sizes.values()]
    for output, array in torch_results(name).items():
        port = plan.outputs[output]
        assert (array.shape, array.dtype.name) == (at_sizes(port.sizes), port.dtype)


@each_example
@pytest.mark.parametrize("backend", ["interpreter", "native"])
def test_back_ends_agree(name, backend):
    backends.assert_gives(torch_results(name), *case(name), [backend])


@each_example
def test_the_module_has_the_declared_state(name):
    plan, _, _ = case(name)
    module = sw.torch.build(plan)
    built = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}
    assert built == {key: entry.shape for key, entry in plan.state.items()}
    assert sum(parameter.numel() for parameter in module.parameters()) == plan.parameter_count
    for key, entry in plan.state.items():
        if entry.init.kind == "constant":
            assert (module.state_dict()[key] == entry.init["value"]).all(), key


@each_example
def test_the_module_does_the_declared_arithmetic(name):
    plan, state, inputs = case(name)
    declared = plan.profile(**backends.sizes_for(plan)).forward_flops
    module, tensors = backends.torch_module(plan, state), as_tensors(inputs)
    # The counter sees matrix products, and not the fused kernels that would hide them.
    unfused = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    counter = FlopCounterMode(display=False)
    with unfused, torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), counter:
        backends.call_module(module, tensors)
    counted = counter.get_total_flops()
    if any(node.op is Op.SCAN for node in post_order(to_primitives(plan.lower()).roots)):
        # A recurrence is declared step by step. PyTorch may spend more, to run it by chunks.
        assert declared <= counted <= 2 * declared
    else:
        assert counted == declared


def as_tensors(arrays, dtype=torch.float32):
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: t.to(dtype) if t.is_floating_point() else t for name, t in tensors.items()}


def output_weights(name):
    """What each floating output is multiplied by, on the way to a scalar loss."""
    rng = np.random.default_rng(1)
    return {
        output: rng.standard_normal(array.shape).astype(np.float32)
        for output, array in torch_results(name).items()
        if array.dtype.kind == "f"
    }


def torch_loss(name, dtype):
    """A scalar function, the tensors that it reads by name, and its gradients by autograd."""
    plan, state, inputs = case(name)
    module, tensors = backends.torch_module(plan, state).to(dtype), as_tensors(inputs, dtype)
    weights = as_tensors(output_weights(name), dtype)
    leaves = {key: t.requires_grad_() for key, t in tensors.items() if t.is_floating_point()}
    leaves |= {key: p for key, p in module.named_parameters() if p.requires_grad}

    def loss():
        results = backends.call_module(module, tensors)
        return sum(((results[key] * w).sum() for key, w in weights.items()), torch.zeros(()))

    if (value := loss()).requires_grad:
        value.backward()
    found = {key: torch.zeros_like(t) if t.grad is None else t.grad for key, t in leaves.items()}
    return loss, leaves, found


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not name.startswith("detach")])
def test_torch_gradients_match_finite_differences(name):
    loss, leaves, found = torch_loss(name, torch.float64)
    generator, step = torch.Generator().manual_seed(0), 1e-6
    for key, leaf in leaves.items():
        direction = torch.randn(leaf.shape, generator=generator, dtype=leaf.dtype)
        with torch.no_grad():
            start = leaf.clone()
            ends = [(leaf.copy_(start + move * direction), loss())[1] for move in (step, -step)]
            leaf.copy_(start)
        slope = ((ends[0] - ends[1]) / (2 * step)).item()
        assert (found[key] * direction).sum().item() == pytest.approx(slope, 1e-5, 1e-6), key


@each_example
def test_the_irs_gradients_match_torch(name):
    plan, state, inputs = case(name)
    _, _, expected = torch_loss(name, torch.float32)
    program = bind(plan.lower(), backends.sizes_for(plan))
    weights = {f"weight of {key}": array for key, array in output_weights(name).items()}
    terms = [
        (Tensor(program.outputs[key.split()[-1]]) * placeholder(key, array.shape)).sum()
        for key, array in weights.items()
    ]
    nodes = {**program.inputs, **program.weights}
    keys = [key for key in expected if key in nodes] if terms else []
    if keys:
        shares = gradients(sum(terms[1:], terms[0]).node, [nodes[key] for key in keys])
        outputs = dict(zip(keys, shares, strict=True))
        actual = interpret(Program(outputs=outputs), {**state, **inputs, **weights})
    for key, gradient in expected.items():
        ours = actual[key] if key in keys else np.zeros(gradient.shape)
        backends.assert_close(ours, gradient, key, tolerance=1e-4)
