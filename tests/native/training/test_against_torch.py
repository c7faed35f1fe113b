"""Losses, updates and training behaviour, against PyTorch from equal weights and batches."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support import backends, training
from support.training import labelled_batch, module_of, trainer_of

import shapewright as sw

MLP = backends.plan_of("linear(12)\ntanh()\nlinear()", ("B", 7), ("B", 5))
LINEAR = backends.plan_of("linear()", ("B", 7), ("B", 5))


def torch_optimizer(optimizer, module):
    options = asdict(optimizer)
    if isinstance(optimizer, sw.AdamW):
        del options["decoupled_weight_decay"]
    return getattr(torch.optim, type(optimizer).__name__)(module.parameters(), **options)


def follow(plan, optimizer, batches, *, clip=lambda parameters: None, decay=1.0, **options):
    """Train both ways, and compare each loss and then the state."""
    trainer, module = trainer_of(plan, optimizer=optimizer, **options), module_of(plan)
    peer = torch_optimizer(optimizer, module)
    for inputs, target in batches:
        peer.zero_grad()
        loss = training.cross_entropy(module, inputs, target)
        loss.backward()
        clip(list(module.parameters()))
        peer.step()
        assert trainer.step(inputs, target) == pytest.approx(loss.item(), rel=2e-5)
        trainer.lr = peer.param_groups[0]["lr"] = trainer.lr * decay
    training.assert_same_state(trainer, module)
    return trainer, module


def twenty_batches(plan):
    return [labelled_batch(plan, seed % 3, B=9) for seed in range(20)]


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_the_defaults_are_pytorchs(name):
    defaults = getattr(torch.optim, name)([torch.zeros(1)]).defaults
    assert asdict(getattr(sw, name)()).items() <= defaults.items()


@pytest.mark.parametrize(
    "optimizer",
    [
        sw.SGD(0.2),
        sw.SGD(0.1, momentum=0.9, dampening=0.3, weight_decay=0.05),
        sw.SGD(0.01, momentum=0.8, nesterov=True, weight_decay=0.05, maximize=True),
        sw.Adam(0.02),
        sw.Adam(0.02, betas=(0.7, 0.6), eps=1e-3, weight_decay=0.1, amsgrad=True),
        sw.AdamW(0.02, weight_decay=0.3),
    ],
    ids=repr,
)
def test_twenty_steps_follow_pytorch_while_the_rate_falls(optimizer):
    trainer, _ = follow(MLP, optimizer, twenty_batches(MLP), decay=0.95)
    assert (trainer.steps, trainer.compilations) == (20, 1)


def test_clipping():
    def clip(parameters):
        torch.nn.utils.clip_grad_value_(parameters, 0.15)
        lengths.append(torch.nn.utils.clip_grad_norm_(parameters, 0.6))

    lengths = []
    follow(MLP, sw.SGD(0.5), twenty_batches(MLP), clip=clip, clip_value=0.15, clip_norm=0.6)
    assert min(lengths) < 0.6 < max(lengths)


def test_batch_statistics_spectral_norm_and_a_short_last_batch():
    source = """
conv(4, kernel_size=3, bias=False, spectral_norm=True)
batch_norm(momentum=0.3)
relu()
max_pool(2)
flatten()
linear()
"""
    plan = backends.plan_of(source, ("B", 2, 6, 6), ("B", 3))
    batches = [labelled_batch(plan, seed, B=size) for seed, size in enumerate([6, 6, 2] * 2)]
    trainer, module = follow(plan, sw.SGD(0.1, momentum=0.9), batches)
    inputs, target = batches[0]
    (logits,) = training.outputs_of(module.eval(), inputs).values()
    evaluation = trainer.evaluate(inputs, target)
    assert evaluation.loss == pytest.approx(training.cross_entropy(module, inputs, target).item())
    backends.assert_close(evaluation.output, logits.detach())
    backends.assert_close(trainer.model()(**inputs), logits.detach())


def test_frozen_tied_and_shared_state_with_several_inputs():
    source = """
input(ids=int64[B, 4], extra=[B, 4, 6])
def block(h):
    linear(h, 6, bias=False, spectral_norm=True)
    return batch_norm()
twice = shared(block)
h = embedding(ids, 9, 6, name="tokens") + linear(extra, 6, trainable=False, name="frozen")
linear(twice(gelu(twice(h))), 9, bias=False, tie={"weight": "tokens.weight"})
"""
    plan = sw.resolve(source)
    trainer, _ = follow(plan, sw.AdamW(0.01), [labelled_batch(plan, n, B=5) for n in range(4)])
    key = "nodes.n_frozen.weight"
    assert np.array_equal(trainer.state_dict()[key], backends.random_state(plan)[key])
    assert not any(name.endswith(f".{key}") for name in trainer.snapshot())


def test_a_parameter_that_the_loss_does_not_reach_is_not_decayed():
    source = 'input([B, 7])\noutput(a=[B, 5], b=[B, 2])\na = linear(x)\nb = linear(x, name="idle")'
    plan = sw.resolve(source)
    trainer = trainer_of(plan, optimizer=sw.AdamW(0.1, weight_decay=1), output="a")
    before = trainer.state_dict()
    trainer.step(*labelled_batch(LINEAR))
    for key, array in trainer.state_dict().items():
        assert np.array_equal(array, before[key]) == ("idle" in key)


def _floats(shape, rng):
    return rng.standard_normal(shape, np.float32)


def _with_ignored(shape, rng):
    return np.where(rng.random(shape) < 0.4, 1, rng.integers(3, size=shape))


SMOOTHED = {"ignore_index": 1, "label_smoothing": 0.2}
LOSSES = {
    "mse": ("mse", {}, (6, 3), _floats, F.mse_loss),
    "l1": ("l1", {}, (6, 3), _floats, F.l1_loss),
    "binary": (
        *("binary_cross_entropy", {}, (6, 3)),
        lambda shape, rng: rng.random(shape, np.float32).round(1),
        F.binary_cross_entropy_with_logits,
    ),
    "mean": ("mean", {}, (6, 1), lambda *_: None, lambda y, _: y.mean()),
    "tokens": (
        *("cross_entropy", SMOOTHED, (6, 4, 3)),
        lambda shape, rng: _with_ignored(shape[:2], rng),
        lambda y, target: F.cross_entropy(y.transpose(1, 2), target, **SMOOTHED),
    ),
    "pixels": (
        *("cross_entropy", {}, (6, 3, 2, 5)),
        lambda shape, rng: np.where(_with_ignored((6, 2, 5), rng) == 1, -100, 2),
        F.cross_entropy,
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_and_its_gradient(name):
    loss, options, shape, make_target, reference = LOSSES[name]
    plan = backends.plan_of("linear()\nreshape()", ("B", 4), ("B", *shape[1:]))
    trainer, module = trainer_of(plan, loss, **options), module_of(plan)
    rng = np.random.default_rng(0)
    for size in (1, 300):  # The larger gives logits whose exponentials overflow.
        x, target = _floats((6, 4), rng) * size, make_target(shape, rng)
        module.zero_grad()
        expected = reference(module(torch.tensor(x)), torch.tensor(0 if target is None else target))
        expected.backward()
        training.assert_same_gradients(trainer.gradients(x, target), module)
        assert trainer.evaluate(x, target).loss == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("layer", ["attention(2, kv_heads=1, causal=True)", "moe(5, 2, 7)"])
def test_tiles_serve_lengths_that_keep_changing(layer, monkeypatch):
    monkeypatch.setattr("shapewright.native.training.code.MAX_SHAPES", 1)
    plan = backends.plan_of(f"{layer}\nlinear()", ("B", "T", 4), ("B", "T", 3))
    batches = [labelled_batch(plan, t, B=b, T=t) for b, t in ((2, 70), (3, 131), (1, 1), (2, 64))]
    trainer, _ = follow(plan, sw.SGD(0.1), batches)
    assert trainer.compilations == 2


def test_lengths_that_keep_changing_share_one_piece_of_code():
    plan = backends.plan_of("linear(6)\nlayer_norm()\nlinear()", ("B", "T", 3), ("B", "T", 4))
    batches = [labelled_batch(plan, n, B=1 + n % 3, T=n + 1) for n in range(12)]
    trainer, _ = follow(plan, sw.SGD(0.1), batches)
    assert trainer.compilations == 5
