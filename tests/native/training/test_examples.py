"""Native gradients of the registry's examples, against autograd. Each one is a compilation."""

import numpy as np
import pytest
import torch
from support import backends, training
from support.extent import some_of

import shapewright as sw
from shapewright.ir.gradient import gradients
from shapewright.ir.nodes import DType
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.native import run_program
from shapewright.plan.tracing.lowering import lower
from shapewright.tensor import Tensor, placeholder
from shapewright.tensor.training import Training

EXAMPLES = {
    f"{operator.alias}-{number}": example
    for operator in sw.Registry.builtins().operators
    for number, example in enumerate(operator.examples)
    if not example.network
}


def plan_of(name):
    example = EXAMPLES[name]
    return backends.plan_of(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype
    )


def sizes_for(plan):
    return backends.sizes_for(plan, **dict.fromkeys({"B"} & {*plan.symbols}, 5))


def new_step():
    return Training(placeholder("step.key", (), DType.I64))


@pytest.mark.parametrize("name", some_of([n for n in EXAMPLES if plan_of(n).state], 6))
def test_a_whole_step_agrees_with_pytorch(name):
    plan, step = plan_of(name), new_step()
    lower(plan, step)
    module, output = training.module_of(plan), next(iter(plan.outputs))
    inputs = backends.random_inputs(plan, **sizes_for(plan))
    result = training.outputs_of(module, inputs)[output]
    if step.draws or not result.requires_grad:
        pytest.skip("it draws random numbers, or has nothing to learn")
    target = np.random.default_rng(1).standard_normal(result.shape, np.float32)
    loss = torch.nn.functional.mse_loss(result, torch.from_numpy(target))
    loss.backward()
    torch.optim.SGD(module.parameters(), 1).step()
    trainer = training.trainer_of(plan, "mse", sw.SGD(1), output=output)
    assert trainer.step(inputs, target) == pytest.approx(loss.item(), rel=2e-5)
    training.assert_same_state(trainer, module)


@pytest.mark.parametrize("name", some_of(list(EXAMPLES), 16))
def test_gradients_agree_with_autograd(name):
    plan = plan_of(name)
    sizes = sizes_for(plan)
    state, inputs = backends.random_state(plan), backends.random_inputs(plan, **sizes)
    step = new_step()
    program = lower(plan, step)
    # The back ends draw different masks, so a network that draws is compared in eval mode.
    program = bind(plan.lower() if step.draws else program, sizes)
    module = backends.torch_module(plan, state).train(not step.draws)

    tensors = {name: torch.from_numpy(x) for name, x in inputs.items()}
    leaves = {name: x.requires_grad_() for name, x in tensors.items() if x.is_floating_point()}
    leaves |= {key: p for key, p in module.named_parameters() if p.requires_grad}
    outputs = {n: y for n, y in backends.call_module(module, tensors).items() if y.requires_grad}
    if not outputs:
        pytest.skip("no gradient reaches an output")
    rng = np.random.default_rng(1)
    seeds = {f"seed.{n}": rng.standard_normal(y.shape, np.float32) for n, y in outputs.items()}
    total = sum((y * torch.from_numpy(seeds[f"seed.{n}"])).sum() for n, y in outputs.items())
    expected = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)

    ports = {name: placeholder(name, seed.shape) for name, seed in seeds.items()}
    loss = sum((Tensor(program.outputs[n]) * ports[f"seed.{n}"]).sum() for n in outputs)
    known = {**program.inputs, **program.weights}
    wanted = {name: each.numpy() for name, each in zip(leaves, expected, strict=True)}
    found = gradients(loss.node, [known[name] for name in wanted])
    backward = Program(
        {**program.inputs, **{name: port.node for name, port in ports.items()}},
        {f"{name}.grad": node for name, node in zip(wanted, found, strict=True)},
    )
    results = run_program(backward, {**inputs, **seeds, **state}, numerics="fast", threads=1)
    for name, gradient in wanted.items():
        backends.assert_close(results[f"{name}.grad"], gradient, name, 1e-4)
