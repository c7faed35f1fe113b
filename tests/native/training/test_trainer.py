"""Randomness, snapshots, replicas, and what a bad batch or argument does."""

import copy
import math
import os
import pickle
import threading

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import backends, processes
from support.training import labelled_batch, same_bits, trainer_of

import shapewright as sw

NOISY = backends.plan_of(
    "linear(8, trainable=False)\nlinear(8)\nbatch_norm()\ndropout(0.3)\nlinear()",
    ("B", 7),
    ("B", 5),
)
LINEAR = backends.plan_of("linear()", ("B", 7), ("B", 5))
X, CLASSES = np.random.default_rng(0).standard_normal((4, 7), np.float32), np.array([0, 4, 2, 1])


def refusal(call, *arguments, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        call(*arguments, **options)
    return caught.value


def test_each_dropout_has_its_own_mask_in_each_step_and_rank():
    # The gradient of each weight is the mask that follows it.
    source = """
input([B, 4000])
def masked(name):
    return dropout(x * parameter(x, 4000, name=name), 0.25)
dropout(x, 0.25) - dropout(x, 0.25) + masked("a") + masked("b")
"""
    plan, ones = sw.resolve(source), np.ones((1, 4000), np.float32)

    def masks(trainer):
        return [each * 4000 for each in trainer.gradients(ones).values()]

    trainer = trainer_of(plan, "mean", sw.SGD(0))
    first = masks(trainer)
    assert np.array_equal(first, masks(trainer_of(plan, "mean")))
    trainer.step(ones)
    others = [trainer, trainer_of(plan, "mean", rank=1), trainer_of(plan, "mean", seed=1)]
    drawn = np.array([*first, *(mask for each in others for mask in masks(each))])
    np.testing.assert_allclose(drawn[drawn != 0], 1 / 0.75, rtol=1e-6)
    np.testing.assert_allclose((drawn == 0).mean(1), 0.25, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(drawn), np.eye(8), atol=0.07)


@pytest.mark.parametrize(
    "layer",
    [
        "h - drop_path(h, 0.5) + drop_path(h, 0.5)",
        "attention(2, dropout=0.4)",
        "lstm(3, num_layers=2, dropout=0.4)",
    ],
)
def test_the_backward_pass_uses_the_masks_of_the_forward_pass(layer):
    plan = backends.plan_of(f'h = linear(4, name="first")\n{layer}', ("B", 3, 4))
    x, key = backends.random_inputs(plan, B=8), "nodes.n_first.bias"
    trainer = trainer_of(plan, "mean", sw.SGD(0))
    start, slope = trainer.snapshot(), trainer.gradients(x)[key]
    unmasked = trainer.evaluate(x).loss

    def loss_at(distance):
        trainer.restore(start | {key: start[key] + distance * slope / np.linalg.norm(slope)})
        return trainer.step(x)

    assert abs(loss_at(0) - unmasked) > 1e-4
    assert (loss_at(0.02) - loss_at(-0.02)) / 0.04 == pytest.approx(np.linalg.norm(slope), rel=2e-3)


def test_a_restored_snapshot_continues_with_the_same_bits():
    batches = [labelled_batch(NOISY, seed, B=6) for seed in range(6)]
    whole, other = trainer_of(NOISY, seed=None), sw.Trainer(NOISY, threads=1)
    other.step(*batches[0])  # Its code holds other frozen weights.
    for batch in batches[:3]:
        whole.step(*batch)
    whole.lr = 0.02
    other.restore(safetensors.numpy.load(safetensors.numpy.save(whole.snapshot())))
    assert [whole.step(*b) for b in batches[3:]] == [other.step(*b) for b in batches[3:]]
    assert same_bits(whole.snapshot(), other.snapshot())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_continues_with_the_same_bits_and_on_its_own(duplicate):
    options = {"clip_norm": 0.1, "label_smoothing": 0.1, "rank": 3, "numerics": "exact"}
    trainer = trainer_of(NOISY, optimizer=sw.SGD(0.1, 0.9), seed=None, **options)
    trainer.step(X, CLASSES)
    trainer.lr, trainer.note = 0.02, "kept"
    twin = duplicate(trainer)
    losses = [trainer.step(X, CLASSES) for _ in range(2)]
    assert (twin.steps, twin.note) == (1, "kept")
    assert [twin.step(X, CLASSES) for _ in range(2)] == losses
    assert same_bits(twin.snapshot(), trainer.snapshot())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_step_sees_whole_steps():
    code = """
    def is_whole():
        # Every gradient of the last bias is 1/8, so it counts the steps.
        bias = trainer.state_dict()["nodes.n_n2.bias"]
        steps = trainer.steps
        trainer.step(x)
        return (bias == -steps / 2**23).all() and trainer.steps == steps + 1

    def keep_stepping():
        while not done.is_set():
            trainer.step(x)

    def wait_for_the_fork(flat):
        if threading.current_thread() is thread:
            reducing.set()
            done.wait()

    zeros = {key: np.zeros(entry.shape, np.float32) for key, entry in plan.state.items()}
    thread = None
    for reduce in None, wait_for_the_fork:
        trainer = sw.Trainer(plan, "mean", sw.SGD(2**-20), zeros, reduce_gradients=reduce)
        trainer.step(x)
        done, reducing = threading.Event(), threading.Event()
        thread = threading.Thread(target=keep_stepping, daemon=True)
        thread.start()
        assert reduce is None or reducing.wait(60)
        for _ in range(2 if reduce else 10):
            time.sleep(0.002)
            assert in_child(is_whole) == 0
        done.set()
        thread.join()
    """
    processes.run(code)


def test_a_snapshot_that_does_not_fit_changes_nothing():
    trainer = trainer_of(LINEAR)
    before, weight = trainer.snapshot(), "nodes.n_n0.weight"
    for snapshot, code, words in [
        (trainer.state_dict(), "E_WEIGHTS", "not a trainer's snapshot"),
        (trainer_of(LINEAR, optimizer=sw.SGD()).snapshot(), "E_WEIGHTS", "lacks trainer.exp_avg"),
        (before | {weight: before[weight][:1]}, "E_WEIGHTS", "[1, 7], not float32[5, 7]"),
        (before | {"trainer.steps": np.array(-1)}, "E_WEIGHTS", "out of range"),
        (before | {"trainer.version": np.array(2)}, "E_STATE_VERSION", "version 2"),
    ]:
        error = refusal(trainer.restore, snapshot)
        assert (error.code, words in str(error)) == (code, True)
    assert same_bits(trainer.snapshot(), before)


def test_any_thread_count_gives_the_same_bits():
    source = "conv(16, kernel_size=3, padding=1)\nbatch_norm()\nrelu()\nconv(16, kernel_size=3)\n"
    plan = backends.plan_of(
        f"{source}flatten()\ndropout(0.1)\nlinear()", ("B", 3, 18, 18), ("B", 9)
    )
    snapshots = []
    for threads in (1, 2, 3):
        trainer = trainer_of(plan, threads=threads, clip_norm=0.5)
        for seed in range(2):
            trainer.step(*labelled_batch(plan, seed, B=24))
        snapshots.append(trainer.snapshot())
    assert all(same_bits(snapshots[0], each) for each in snapshots[1:])


def test_two_replicas_match_one_with_twice_the_batch():
    barrier, flats = threading.Barrier(2, timeout=60), {}

    def replica(rank):
        def average(flat):
            flats[rank] = flat.copy()
            barrier.wait()
            flat[:] = (flats[0] + flats[1]) / 2
            barrier.wait()

        trainer = trainer_of(LINEAR, clip_norm=0.1, reduce_gradients=average, rank=rank)
        spoilt = X[rank::2] * (math.nan if rank else 1)
        losses = [trainer.step(x, CLASSES[rank::2]) for x in (X[rank::2], spoilt, X[rank::2])]
        results[rank] = losses, trainer.snapshot()

    results = {}
    threads = [threading.Thread(target=replica, args=[rank]) for rank in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    alone = trainer_of(LINEAR, clip_norm=0.1)
    expected = [alone.step(X, CLASSES), math.nan, alone.step(X, CLASSES)]
    assert results[0][0] == pytest.approx(expected, nan_ok=True)
    assert same_bits(results[0][1], results[1][1])
    for key, array in alone.state_dict().items():
        backends.assert_close(results[0][1][key], array, key, 1e-6)


def test_a_loss_that_is_not_finite_is_returned_and_changes_nothing():
    trainer = trainer_of(NOISY)
    trainer.step(X, CLASSES)
    before = trainer.snapshot()
    assert math.isnan(trainer.step(X * np.float32("inf"), CLASSES))
    assert math.isnan(trainer.step(X, np.full(4, -100)))
    assert same_bits(trainer.snapshot(), before)
    assert trainer_of(LINEAR, "mse").step(X * 1e30, np.zeros((4, 5), np.float32)) == math.inf


@pytest.mark.parametrize("reduce", [None, lambda flat: None], ids=["whole", "in halves"])
def test_with_clip_norm_gradients_that_are_not_finite_change_nothing(reduce):
    plan = backends.plan_of("linear(5, bias=False)\nabs()\nsqrt()\nbatch_norm()", ("B", 7))
    trainer = sw.Trainer(plan, seed=0, threads=1, clip_norm=1e30, reduce_gradients=reduce)
    assert math.isfinite(trainer.step(X, CLASSES))
    before = trainer.snapshot()
    assert math.isfinite(trainer.evaluate(0 * X, CLASSES).loss)
    assert math.isnan(trainer.step(0 * X, CLASSES))
    assert same_bits(trainer.snapshot(), before)
    assert math.isfinite(trainer.step(X, CLASSES))
    assert trainer.steps == 2


def test_the_arrays_that_it_started_from_stay_the_callers():
    weights = sw.compile(LINEAR, seed=0).state_dict()
    kept = {key: array.copy() for key, array in weights.items()}
    trainer, model = sw.Trainer(LINEAR, weights=weights), sw.compile(LINEAR, weights)
    expected = model(X)
    trainer.step(X, CLASSES)
    assert same_bits(weights, kept)
    trained = trainer.state_dict()
    for array in weights.values():
        array[...] = np.nan
    assert same_bits(trainer.state_dict(), trained)
    assert same_bits(model.state_dict(), kept)
    np.testing.assert_array_equal(model(X), expected)


def test_looking_changes_nothing():
    trainer = trainer_of(NOISY)
    trainer.step(X, CLASSES)
    before = trainer.snapshot()
    assert sum(kernel.flops for kernel in trainer.profile(X, CLASSES, repeats=2)) > 0
    trainer.evaluate(X[:1], CLASSES[:1])
    trainer.gradients(X, CLASSES)
    trainer.state_dict()["nodes.n_n1.bias"][:] = 0
    assert same_bits(trainer.snapshot(), before)


def test_a_profile_gives_backward_kernels_the_line_of_their_layer():
    plan = backends.plan_of("linear(300)\nlinear()", ("B", 7), ("B", 200))
    kernels = trainer_of(plan).profile(X, CLASSES, repeats=1)
    assert [kernel.line for kernel in kernels if kernel.flops > 400_000].count(2) >= 2


def test_tensors_lists_and_narrow_integers_are_taken():
    trainer = trainer_of(LINEAR, optimizer=sw.SGD(0))
    loss = trainer.step(X, CLASSES)
    assert trainer.step(torch.tensor(X), torch.tensor(CLASSES, dtype=torch.int32)) == loss
    assert trainer.step(X.tolist(), CLASSES.tolist()) == loss
    assert trainer.step((np.asfortranarray(X),), CLASSES.astype(np.uint8)) == loss


@pytest.mark.parametrize(
    ("loss", "x", "target", "words"),
    [
        ("cross_entropy", X, [0, 1, 5, 2], "target[2] is 5"),
        ("cross_entropy", X, [0, -1, -100, 2], "target[1] is -1"),
        ("cross_entropy", X, CLASSES.astype(np.float32), "must be int64, not float32"),
        ("cross_entropy", X, CLASSES[:, None], "must have shape [4], not [4, 1]"),
        ("cross_entropy", X, None, "needs a target"),
        ("cross_entropy", X[:0], CLASSES[:0], "empty batch"),
        ("cross_entropy", X[:1], CLASSES[:1], "more than one value per channel"),
        ("cross_entropy", X[:, :6], CLASSES, "[4, 6]"),
        ("cross_entropy", {"y": X}, CLASSES, "takes x, not y"),
        ("mse", X, np.zeros(4, np.float32), "must have shape [4, 5], not [4]"),
        ("l1", X, np.zeros((4, 5)), "must be float32, not float64"),
        ("binary_cross_entropy", X, np.full((4, 5), 2, np.float32), "target[0, 0] is 2"),
        ("mean", X, CLASSES, "takes no target"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(loss, x, target, words):
    trainer = trainer_of(NOISY, loss)
    before = trainer.snapshot()
    assert words in str(refusal(trainer.step, x, target))
    assert same_bits(trainer.snapshot(), before)


def test_a_bad_id_is_refused_and_changes_nothing():
    plan = backends.plan_of("embedding(6, 3)", ("B", 2), input_dtype="int64")
    trainer = trainer_of(plan)
    trainer.step([[0, 5]], [[1, 2]])
    before = trainer.snapshot()
    for bad in (6, -1, 2**40):
        assert f"index {bad} is outside" in str(refusal(trainer.step, [[0, bad]], [[1, 2]]))
    assert same_bits(trainer.snapshot(), before)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sw.Trainer(LINEAR, "crossentropy"), "did you mean cross_entropy"),
        (lambda: sw.Trainer(LINEAR, "mse", label_smoothing=0.1), "label_smoothing is for cross"),
        (lambda: sw.Trainer(LINEAR, "mse", ignore_index=0), "ignore_index is for cross"),
        (lambda: sw.Trainer(LINEAR, label_smoothing=2), "at most 1"),
        (lambda: sw.SGD(10**400), "lr must be a finite number"),
        (lambda: sw.Trainer(LINEAR, optimizer="adam"), "sw.Adam()"),
        (lambda: sw.Trainer(LINEAR, clip_norm=math.nan), "clip_norm"),
        (lambda: sw.Trainer(LINEAR, output="y"), "no output 'y'"),
        (
            lambda: sw.Trainer(LINEAR, weights=sw.Trainer(LINEAR).state_dict(), seed="a"),
            "seed must",
        ),
        (lambda: sw.Trainer("linear()"), "takes a plan"),
        (lambda: sw.Trainer(backends.plan_of("relu()", ("B", 3))), "nothing to train"),
        (lambda: sw.Trainer(backends.plan_of("linear(3)\nargmax(1)", ("B", 2, 3))), "is int64"),
        (lambda: setattr(sw.Trainer(LINEAR), "lr", -1), "at least 0"),
        (lambda: sw.SGD(nesterov=True), "needs a momentum"),
        (lambda: sw.Adam(betas=(0.9, 1)), "below 1"),
        (lambda: sw.AdamW("1e-3"), "lr must be"),
    ],
)
def test_a_bad_argument_is_named(make, words):
    assert words in str(refusal(make))
