"""The solver against brute force and PyTorch, on seeded random networks."""

import itertools
import os
import random

import pytest
import torch
from support.random_networks import random_network, shapes_of, source_of, with_values

import shapewright as sw
from shapewright.plan import solving
from shapewright.plan.solving.network import Network

SEEDS = range(int(os.environ.get("SOLVER_SEEDS", "120")))


def resolved(steps, shape, output=None):
    shape = ["?" if extent is ... else extent for extent in shape]
    ends = {"input_shape": ("B", *shape), "output_shape": output and ("B", *output)}
    return sw.resolve(source_of(steps), **ends)


def holes_in(steps):
    names = [(k, name) for k, step in enumerate(steps) for name in step.args if name != "axis"]
    return [(None, 0), (None, 1), *names]


def fillings(steps, shape, output, holes):
    """Every way to fill the holes with small numbers, the smallest first."""
    for top in range({1: 300, 2: 100, 3: 40}[len(holes)]):
        for values in itertools.product(range(top + 1), repeat=len(holes)):
            if max(values) == top:
                filled = with_values(steps, shape, dict(zip(holes, values, strict=True)))
                if (shapes := shapes_of(*filled)) and shapes[-1] == output:
                    yield values


@pytest.mark.parametrize("seed", SEEDS)
def test_hidden_sizes_are_recovered_or_truly_ambiguous(seed):
    rng = random.Random(seed)
    steps, shape = random_network(rng, rng.randint(2, 6))
    output = shapes_of(steps, shape)[-1]
    holes = rng.sample(holes_in(steps), min(rng.randint(1, 3), len(holes_in(steps))))
    try:
        plan = resolved(*with_values(steps, shape, dict.fromkeys(holes, ...)), output)
    except sw.ShapewrightError as error:
        assert error.code == "E_AMBIGUOUS", error
        assert len(list(itertools.islice(fillings(steps, shape, output, holes), 2))) == 2, error
        assert "it could be" in error.message, error
    else:
        assert plan == resolved(steps, shape)
        small = itertools.product(range(8), repeat=len(holes))
        others = (with_values(steps, shape, dict(zip(holes, v, strict=True))) for v in small)
        fitting = [each for each in others if (shapes_of(*each) or [None])[-1] == output]
        assert fitting in ([], [(steps, list(shape))])


def run_by_pytorch(steps, shape):
    tensors = [torch.ones(1, *shape)]
    try:
        for step in steps:
            tensors.append(step.run(tensors))
    except RuntimeError:
        return None
    return tuple(tensors[-1].shape) if all(each.numel() for each in tensors) else None


@pytest.mark.parametrize("seed", SEEDS)
def test_requirements_accept_exactly_what_pytorch_runs(seed):
    rng = random.Random(seed)
    steps, (channels, _) = random_network(rng, rng.randint(3, 8), fixed_length=False)
    expected = {length: run_by_pytorch(steps, (channels, length)) for length in range(1, 41)}
    working = [length for length, shape in expected.items() if shape]
    try:
        plan = resolved(steps, (channels, "T"))
    except sw.ShapewrightError as error:
        assert len(working) == 1, error
        assert f"works only if it is {working[0]}" in error.message
        return
    assert sw.Plan.from_json(plan.to_json()).to_json() == plan.to_json()
    for length, shape in expected.items():
        assert all(eval(each, {"T": length}) for each in plan.requirements) == bool(shape)
        if shape:
            assert plan.bind(B=1, T=length).output_shape == shape
        elif length < working[-1]:
            with pytest.raises(sw.ShapewrightError) as caught:
                plan.bind(T=length)
            nearest = [each for each in working if each < length][-1:]
            nearest += [each for each in working if each > length][:1]
            assert caught.value.fix.endswith(f"T = {' or '.join(map(str, nearest))}")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_network_is_refused_exactly_if_it_fails_and_its_edits_mend_it(seed):
    rng = random.Random(seed)
    steps, shape = random_network(rng, rng.randint(2, 7))
    output = shapes_of(steps, shape)[-1]
    steps, shape = with_values(steps, shape, {rng.choice(holes_in(steps)): rng.randint(1, 5)})
    if (shapes_of(steps, shape) or [None])[-1] == output:
        assert resolved(steps, shape, output).output_shape == ("B", *output)
        return
    with pytest.raises(sw.ShapewrightError) as caught:
        resolved(steps, shape, output)
    errors = caught.value.errors
    assert {each.code for each in errors} <= {"E_CONSTRAINT", "E_ARGUMENT"}
    assert "?0" not in str(caught.value)
    if len(errors) == 1 and errors[0].edits:
        mended = errors[0].span.source.edited(errors[0].edits).text
        assert sw.resolve(mended, input_shape=("B", *shape)).output_shape == ("B", *output)


@pytest.mark.parametrize("seed", range(40))
def test_the_quick_solver_agrees_with_the_one_that_keeps_reasons(seed, monkeypatch):
    rng = random.Random(seed)
    steps, shape = random_network(rng, 14, fixed_length=False)
    quick = resolved(steps, shape)
    monkeypatch.setattr(solving, "Network", lambda *given, explain: Network(*given, explain=True))
    assert resolved(steps, shape).to_json() == quick.to_json()
