"""Native gradients of the registry's examples, against autograd.

Each example is a compile, so a seeded few run. `SHAPEWRIGHT_ALL_EXAMPLES=1` runs them all.
"""

import os
import random

import numpy as np
import pytest
import torch
from support import backends

import shapewright as sw
from shapewright.ir.gradient import gradients
from shapewright.ir.nodes import DType
from shapewright.ir.passes import bind
from shapewright.ir.program import Program
from shapewright.native import run_program
from shapewright.plan.lowering import lower
from shapewright.tensor import Tensor, placeholder
from shapewright.tensor.training import Training

EXAMPLES = {
    f"{operator.alias}-{number}": example
    for operator in sw.Registry.builtins().operators
    for number, example in enumerate(operator.examples)
    if not example.network
}
SAMPLE = 20
NAMES = list(EXAMPLES)
if not os.environ.get("SHAPEWRIGHT_ALL_EXAMPLES"):
    NAMES = sorted(random.Random(0).sample(NAMES, SAMPLE))


@pytest.mark.parametrize("name", NAMES)
def test_gradients_agree_with_autograd(name):
    example = EXAMPLES[name]
    plan = backends.plan_of(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype
    )
    sizes = backends.sizes_for(plan, **dict.fromkeys({"B"} & {*plan.symbols}, 5))
    state, inputs = backends.random_state(plan), backends.random_inputs(plan, **sizes)
    step = Training(placeholder("key.", (), DType.I64))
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
    results = run_program(backward, {**inputs, **seeds, **state}, threads=1)
    for name, gradient in wanted.items():
        backends.assert_close(results[f"{name}.grad"], gradient, name, 1e-4)
