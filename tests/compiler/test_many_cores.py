"""Code that is planned for more cores than this machine has."""

from dataclasses import replace

import numpy as np
import pytest
from support import backends
from support.extent import costly
from support.native import agree, kernels_of, tensors
from support.training import labelled_batch, same_bits, trainer_of

import shapewright as sw
import shapewright.tensor as st
from shapewright import dims
from shapewright.compiler import Options
from shapewright.compiler.kernels.kernel import kernels_in, usual
from shapewright.compiler.pipeline import to_loops
from shapewright.compiler.scaling import model_scaling
from shapewright.ir.interpreter import interpret
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.native import settings
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS

AVX2 = TARGETS["avx2"]
FAST = Options(AVX2, Numerics.FAST, threads=1)
NETWORKS = {
    "deep": "input([B, 6144])\nlinear(40)\nrelu()\nlinear(5)",
    "picture": "input([B, 16, 24, 24])\nconv(32, kernel_size=3, padding=1)\nbatch_norm()\n"
    "max_pool(2)\nlinear(flatten(), 5)",
    "block": "input([B, 48, 64])\ntransformer_block(2)\npool_tokens()\nlinear(5)",
}


@pytest.fixture(params=[16, 64])
def cores(request, monkeypatch):
    monkeypatch.setattr(settings, "host_target", lambda: replace(AVX2, cores=request.param))
    return request.param


@pytest.mark.parametrize("name", ["deep", costly("picture"), costly("block")])
def test_inference_has_the_same_bits_on_any_threads(name, cores):
    plan = sw.resolve(NETWORKS[name])
    state = backends.random_state(plan)
    models = [sw.compile(plan, state, threads=threads) for threads in (1, 3, cores)]
    for batch in 1, 13:
        inputs = backends.random_inputs(plan, 0, B=batch)
        first, *others = (model(**inputs) for model in models)
        assert all(each.tobytes() == first.tobytes() for each in others)
        (expected,) = interpret(plan.lower(), inputs | state).values()
        np.testing.assert_allclose(first, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", [costly("deep"), "picture", costly("block")])
def test_training_has_the_same_bits_on_any_threads(name, cores):
    plan, states = sw.resolve(NETWORKS[name]), []
    for threads in 1, cores:
        trainer = trainer_of(plan, optimizer=sw.SGD(0.01), threads=threads)
        for seed in range(2):
            trainer.step(*labelled_batch(plan, seed, B=8))
        states.append(trainer.state_dict())
    assert same_bits(*states)


def depths(program, cores):
    items = kernels_of(program, replace(AVX2, cores=cores))
    return [usual(*kernel.reduction_axes) for kernel in kernels_in(items) if kernel.strips]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w, b: abs(st.linear(x, w, b)), [(1, 8192), (50, 8192), (50,)]),
        (
            lambda x, w: st.conv(x, w, stride=(1, 1), padding=(0,) * 4, dilation=(1, 1)),
            [(1, 768, 4, 4), (20, 768, 3, 3)],
        ),
    ],
)
def test_a_deep_and_narrow_product_with_weights_splits_k_for_many_cores(function, shapes):
    program, arrays = tensors(function, shapes[:1], shapes[1:])
    assert depths(program, 16)[0] <= depths(program, 2)[0] // 4
    agree(program, arrays, replace(AVX2, cores=16))


def test_split_k_may_take_a_whole_axis():
    options = {"stride": (1, 1), "padding": (0,) * 4, "dilation": (1, 1)}
    program, arrays = tensors(
        lambda x, w: st.conv(x, w, **options), [(4, 17, 16, 16)], [(24, 17, 16, 16)]
    )
    assert depths(program, 64) == [256]
    agree(program, arrays, replace(AVX2, cores=64))


def test_a_product_with_no_depth_has_nothing_to_split():
    agree(*tensors(st.linear, [(256, 1)], [(256, 1)]), replace(AVX2, cores=16))


def test_a_product_with_tiles_for_every_core_is_left_whole():
    program, _ = tensors(st.linear, [(128, 1536)], [(384, 1536)])
    assert depths(program, 64) == [1536]


def test_a_short_row_is_not_split_for_cores_that_it_cannot_use():
    program = sw.resolve("input([128, 384])\nlayer_norm()").lower()
    items = kernels_of(program, replace(AVX2, cores=64))
    assert {usual(*k.reduction_axes) for k in kernels_in(items) if k.reduction} == {384}


def test_one_row_of_many_possible_has_no_empty_tasks():
    plan = sw.resolve("input([B, 64])\nlinear(192)")
    program = bind(plan.lower(), Varying.of(plan).forms)
    (step,) = to_loops(program, replace(FAST, threads=64)).image.run
    assert dims.typical(step.tasks) <= 192 // 8
    assert dims.value_of(step.tasks, lambda _: 4096) >= 64


def test_the_model_of_even_work_loses_only_its_barrier():
    program, _ = tensors(lambda x: x * x, [(2**22,)])
    scaling = model_scaling(program, FAST, 16)
    assert scaling.span == pytest.approx(scaling.serial_work / 16 + 4 * FAST.tuning.barrier)


@pytest.mark.parametrize("cores", [1, 64])
def test_the_model_gains_nothing_from_small_steps(cores):
    scaling = model_scaling(sw.resolve("input([1, 50, 4])\ngru(4)").lower(), FAST, cores)
    assert scaling.speed_up == 1
    assert max(step.runs for step in scaling.steps) >= 50
    assert all(step.work > 0 and step.threads == 1 for step in scaling.steps)
