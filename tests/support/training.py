"""Trains a plan with PyTorch's autograd and optimisers, for comparison with `sw.Trainer`."""

import numpy as np
import torch
from support import backends

import shapewright as sw


def trainer_of(plan, loss="cross_entropy", optimizer=None, **options):
    """A trainer on one thread that starts from `backends.random_state`."""
    options = {"threads": 1, "seed": 0} | options
    return sw.Trainer(plan, loss, optimizer, backends.random_state(plan), **options)


def module_of(plan):
    """The same start in PyTorch, in training mode."""
    return backends.torch_module(plan, backends.random_state(plan)).train()


def labelled_batch(plan, seed=0, **sizes):
    """Inputs by name, and a class for each row of a rank-2 or rank-3 output."""
    inputs = backends.random_inputs(plan, seed, **sizes)
    *rows, classes = plan.bind(**backends.sizes_for(plan, **sizes)).output_shape
    return inputs, np.random.default_rng(seed).integers(classes, size=rows)


def outputs_of(module, inputs):
    return backends.call_module(module, {name: torch.from_numpy(x) for name, x in inputs.items()})


def cross_entropy(module, inputs, target):
    (logits,) = outputs_of(module, inputs).values()
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), torch.tensor(target).flatten())


def assert_same_gradients(found, module, tolerance=1e-4):
    """Each is judged by its own size, unless it is mere rounding beside the others."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    owners = {key for key, entry in module.plan.state.items() if not entry.tied_to}
    expected = {
        k: p.grad.numpy() for k, p in parameters.items() if k in owners and p.grad is not None
    }
    assert expected.keys() <= found.keys()
    largest = max(np.abs(each).max() for each in expected.values())
    for key, gradient in found.items():
        wanted = expected.get(key, np.zeros_like(gradient))
        scale = max(np.abs(wanted).max(), largest / 100)
        np.testing.assert_allclose(gradient, wanted, rtol=0, atol=tolerance * scale, err_msg=key)


def assert_same_state(trainer, module, tolerance=2e-5):
    found, expected = trainer.state_dict(), module.state_dict()
    assert found.keys() == expected.keys()
    for key, tensor in expected.items():
        backends.assert_close(found[key], tensor.numpy(), key, tolerance)


def same_bits(first, second):
    """Whether two mappings hold identical arrays."""
    return first.keys() == second.keys() and all(
        first[key].tobytes() == second[key].tobytes() for key in first
    )
