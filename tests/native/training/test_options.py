"""Users' own losses, class weights, groups and accumulation, against PyTorch."""

import copy
import math

import numpy as np
import pytest
import torch
from support import backends
from support.training import assert_same_state, module_of, same_bits, trainer_of
from torch.nn import functional

import shapewright as sw
from shapewright import tensor as T  # noqa: N812

NORMED = backends.plan_of(
    'linear(8, name="body")\nbatch_norm()\ntanh()\nlinear(name="head")', ("B", 7), ("B", 5)
)
RNG = np.random.default_rng(0)
X, CLASSES = RNG.standard_normal((12, 7), np.float32), RNG.integers(5, size=12)


def follow(trainer, module, optimizer, loss_of, batches):
    for x, target in batches:
        optimizer.zero_grad()
        loss = loss_of(module(torch.tensor(x)), T.tree_map(torch.tensor, target))
        loss.backward()
        optimizer.step()
        assert trainer.step(x, target) == pytest.approx(loss.item(), rel=1e-5)
    assert_same_state(trainer, module)


def test_a_function_gets_several_outputs_and_targets_as_dicts_and_sees_the_whole_batch():
    plan = sw.resolve(
        "input([B, 7])\noutput(a=[B, 4], b=[B, 4], spare=[B, 2])\n"
        "h = linear(x, 6)\na = linear(h, 4)\nb = linear(h, 4)\nspare = linear(h, 2)"
    )
    scales = np.array([1, 2, 3, 4], np.float32)

    def ours(output, target):
        pairs = T.cross_entropy(output["a"] @ output["b"].T, T.arange(output["a"].shape[0]))
        return pairs + (output["a"] * scales * target["weight"][:, None]).mean()

    def theirs(output, target):
        a, b = output["a"], output["b"]
        pairs = functional.cross_entropy(a @ b.T, torch.arange(len(a)))
        return pairs + (a * torch.tensor(scales) * target["weight"][:, None]).mean()

    module, trainer = module_of(plan), trainer_of(plan, ours, sw.SGD(0.1, weight_decay=0.1))
    optimizer = torch.optim.SGD(module.parameters(), 0.1, weight_decay=0.1)
    batches = [(X[:n], {"weight": X[:n, 0]}) for n in (12, 5, 12)]
    follow(trainer, module, optimizer, theirs, batches)
    assert trainer.compilations == 2
    loss, outputs = trainer.evaluate(X, {"weight": X[:, 0].tolist()})
    expected = module(torch.tensor(X))
    assert loss == pytest.approx(theirs(expected, {"weight": torch.tensor(X[:, 0])}).item(), 1e-5)
    backends.assert_close(outputs["spare"], expected["spare"].detach().numpy(), "spare", 1e-5)


def test_lists_in_a_tuple_of_targets_are_arrays():
    trainer = trainer_of(NORMED, lambda output, target: T.cross_entropy(output, target[0]))
    assert trainer.evaluate(X, (CLASSES.tolist(),)).loss == trainer.evaluate(X, (CLASSES,)).loss


def test_class_weights_with_smoothing_and_ignored_rows():
    weights, target = [0.2, 1, 3, 0.5, 2], np.where(np.arange(12) % 5, CLASSES, -100)
    trainer = trainer_of(NORMED, optimizer=sw.SGD(0.1), class_weights=weights, label_smoothing=0.2)
    module = module_of(NORMED)
    loss = torch.nn.CrossEntropyLoss(torch.tensor(weights), label_smoothing=0.2)
    follow(trainer, module, torch.optim.SGD(module.parameters(), 0.1), loss, [(X, target)] * 2)


def test_the_class_weights_of_a_binary_loss_are_those_of_0_and_1():
    trainer = trainer_of(NORMED, "binary_cross_entropy", class_weights=[2, 6])
    target = RNG.random((12, 5), np.float32)
    loss, logits = trainer.evaluate(X, target)
    expected = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))
    assert loss == pytest.approx(2 * expected(*map(torch.tensor, (logits, target))).item(), 1e-5)


def test_groups_combine_and_follow_the_rate():
    groups = {"head": {"lr": 0.3, "momentum": 0.5}, "*.bias": {"weight_decay": 0}}
    trainer = trainer_of(NORMED, optimizer=sw.SGD(0.1, weight_decay=0.2), groups=groups)
    module, theirs = module_of(NORMED), []
    for key, parameter in module.named_parameters():
        own = {"lr": 0.15, "momentum": 0.5} if "head" in key else {"lr": 0.05}
        theirs.append({"params": [parameter], "weight_decay": 0.2 * ("bias" not in key), **own})
    trainer.lr /= 2
    follow(trainer, module, torch.optim.SGD(theirs), functional.cross_entropy, [(X, CLASSES)] * 3)


def test_an_interrupted_sum_is_not_used(monkeypatch):
    trainer, other = (trainer_of(NORMED, optimizer=sw.SGD(0.1), accumulate=3) for _ in range(2))
    trainer.step(X, CLASSES)

    class Interrupted(dict):
        def items(self):
            yield from list(super().items())[:2]
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer._engine, "_summed", Interrupted(trainer._engine._summed))
        trainer.step(X, CLASSES)
    for each in [trainer, other] * 3:
        each.step(X, CLASSES)
    assert (trainer.steps, trainer.pending) == (1, 0)
    assert same_bits(*(NORMED.split_state(each.state_dict())[0] for each in (trainer, other)))


def test_accumulation_matches_pytorch_and_resumes_within_an_update():
    trainer = trainer_of(NORMED, optimizer=sw.SGD(0.1, 0.9), accumulate=3, clip_norm=0.3)
    module = module_of(NORMED)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    for number in range(6):
        x, target = X[number % 3 :: 3], CLASSES[number % 3 :: 3]
        loss = functional.cross_entropy(module(torch.tensor(x)), torch.tensor(target))
        (loss / 3).backward()
        if number % 3 == 2:
            torch.nn.utils.clip_grad_norm_(module.parameters(), 0.3)
            optimizer.step()
            optimizer.zero_grad()
        assert trainer.step(x, target) == pytest.approx(loss.item(), rel=1e-5)
        assert (trainer.steps, trainer.pending) == divmod(number + 1, 3)
        trainer = copy.deepcopy(trainer) if number == 3 else trainer
    assert_same_state(trainer, module)

    before = NORMED.split_state(trainer.state_dict())[0]
    losses = [trainer.step(x * scale, target) for scale in (1, math.nan, 1)]
    assert np.isnan(losses).tolist() == [False, True, True]
    assert same_bits(NORMED.split_state(trainer.state_dict())[0], before)
    assert all(math.isfinite(trainer.step(x, target)) for _ in range(3)) and trainer.steps == 3


def test_an_update_reaches_the_heads_of_all_its_batches_and_replicas():
    plan = sw.resolve(
        "input([B, 7])\noutput(a=[B, 2], b=[B, 2], spare=[B, 2])\n"
        "a = linear(x, 2)\nb = linear(x, 2)\nspare = linear(x, 2)"
    )

    def loss(output, target):
        return sum(((output[head] - each) ** 2).mean() for head, each in target.items())

    def make(**options):
        return trainer_of(plan, loss, sw.SGD(0.1, weight_decay=0.1), **options)

    first, second = {"a": X[:, :2]}, {"b": X[:, 2:4]}
    module = module_of(plan)
    (loss(module(torch.tensor(X)), T.tree_map(torch.tensor, first | second)) / 2).backward()
    torch.optim.SGD(module.parameters(), 0.1, weight_decay=0.1).step()

    accumulating = make(accumulate=2)
    accumulating.step(X, first)
    accumulating = copy.deepcopy(accumulating)
    accumulating.step(X, second)
    assert_same_state(accumulating, module)

    sent = []
    make(reduce_gradients=lambda flat: sent.append(flat.copy())).step(X, first)
    replica = make(reduce_gradients=lambda flat: np.mean([flat, *sent], 0, out=flat))
    replica.step(X, second)
    assert_same_state(replica, module)


def test_a_notebook_shows_what_is_trained_and_escapes_users_text():
    def loss(output, target):
        return T.cross_entropy(output, target)

    loss.__name__ = "<mine>"
    trainer = trainer_of(NORMED, loss, freeze="body")
    losses = [trainer.step(X, CLASSES) for _ in range(3)]
    page = trainer._repr_html_()
    assert repr(trainer) == "<Trainer after 3 steps: 61 of 125 parameters are trainable (48.8%)>"
    for words in "61 of 125", "&lt;mine&gt;", "<polyline", f"now {losses[-1]:.4g}", "head":
        assert words in page
    assert "x: float32[B, 7]" in trainer.model()._repr_html_()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": lambda output, target: output}, "a loss must return a float scalar"),
        ({"loss": lambda output, target: 1.0}, "nothing to train"),
        ({"loss": min, "label_smoothing": 0.1}, "sw.tensor.cross_entropy"),
        ({"class_weights": [1, 2]}, "class_weights needs 5 numbers"),
        ({"class_weights": [1, -2, 1, 1, 1]}, "at least 0"),
        ({"class_weights": [1, 2], "loss": "mse"}, "class_weights is for cross_entropy"),
        ({"groups": [{"lr": 1}]}, "must map globs to options"),
        ({"groups": {"haed": {"lr": 1}}}, "did you mean head?"),
        ({"groups": {"head": {"momentum": 1}}}, "AdamW has no option 'momentum'"),
        ({"groups": {"head": {"lr": 1}}, "optimizer": sw.SGD(0)}, "cannot be 0"),
        ({"accumulate": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.Trainer(NORMED, **options).step(X, CLASSES)
    assert words in str(caught.value)


def test_an_optional_input_may_be_left_out():
    plan = sw.resolve("input(x=[B, 7], gain=[B, 7] or 2)\nlinear(x * gain, 5)")
    trainer, twos = trainer_of(plan, optimizer=sw.SGD(0)), np.full_like(X, 2)
    assert len({trainer.step(x, CLASSES) for x in (X, {"x": X}, (X, twos), [X, None])}) == 1
    model = trainer.model()
    np.testing.assert_equal([model(X), model(X, None), model(X, gain=None)], [model(X, twos)] * 3)
    with pytest.raises(sw.ShapewrightError, match=r"not 1 by position and gian\b(?! and)"):
        model(X, gian=twos)
    state = trainer.state_dict()
    np.testing.assert_array_equal(plan.apply(state, X), plan.apply(state, X, gain=twos))
