"""Which code serves a call, also when several threads ask at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapewright as sw
from shapewright.compiler.sizes import NeedsSizesError
from shapewright.ir.nodes import post_order
from shapewright.ir.passes import symbols_in
from shapewright.native import dispatch, images
from shapewright.runtime import Executable

PLAN = sw.resolve("scale(2.0)", input_shape=("B", 3))


def ones(batch):
    return np.ones((batch, 3), np.float32)


@pytest.fixture
def no_generic_code(monkeypatch):
    def build(program, *rest, build=images.build_image, **options):
        if symbols_in(post_order(program.roots)):
            raise NeedsSizesError("it cannot be proved")
        return build(program, *rest, **options)

    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.setattr(images, "build_image", build)


def together(work, items):
    barrier = threading.Barrier(len(items), timeout=60)

    def started(item):
        barrier.wait()
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(started, items))


@pytest.mark.usefixtures("no_generic_code")
def test_threads_that_meet_a_new_size_compile_it_once():
    model, batches = sw.compile(PLAN, threads=1), [1, 2, 3] * 3
    sums = together(lambda batch: model(ones(batch)).sum(), batches)
    assert (sums, model.compilations) == ([6 * batch for batch in batches], 3)


@pytest.mark.usefixtures("no_generic_code")
def test_a_warm_start_knows_that_there_is_no_generic_code(monkeypatch, tmp_path):
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path))
    sw.compile(PLAN, threads=1)(ones(2))
    monkeypatch.setattr(images, "build_image", None)
    assert sw.compile(PLAN, threads=1)(ones(2)).sum() == 12


@pytest.mark.usefixtures("no_generic_code")
def test_the_least_recently_used_specialisation_goes(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_SPECIALISATIONS", 2)
    model, counts = sw.compile(PLAN, threads=1), []
    for batch in 1, 2, 1, 3, 1, 2:
        assert (model(ones(batch)) == 2).all()
        counts.append(model.compilations)
    assert counts == [1, 2, 2, 3, 3, 4]


@pytest.mark.usefixtures("no_generic_code")
def test_a_call_does_not_wait_for_another_size_to_compile(monkeypatch):
    model, build = sw.compile(PLAN, threads=1), images.build_image
    model(ones(1))

    def build_after_a_call(*arguments, **options):
        assert pool.submit(model, ones(1)).result(60).sum() == 6
        return build(*arguments, **options)

    monkeypatch.setattr(images, "build_image", build_after_a_call)
    with ThreadPoolExecutor(1) as pool:
        assert model(ones(2)).sum() == 12


def test_threads_enter_a_language_models_code_together_and_compile_it_once(monkeypatch):
    model = sw.compile(sw.resolve("input(ids=int64[B, T])\nembedding(ids, 4, 4)"), seed=0)
    inside, run_at = threading.Barrier(3, timeout=60), Executable.run_at

    def run_once_all_are_inside(*arguments):
        inside.wait()
        run_at(*arguments)

    def work(ids):
        return model(ids)[0, -1].argmax(), model.generate(ids, 1).item()

    monkeypatch.setattr(Executable, "run_at", run_once_all_are_inside)
    results = together(work, [np.array([[token]]) for token in range(3)])
    assert all(called == generated for called, generated in results)
    assert model.compilations == 2
