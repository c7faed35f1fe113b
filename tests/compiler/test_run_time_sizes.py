"""One piece of code gives the interpreter's results at every size."""

import numpy as np
import pytest
from support import backends

import shapewright as sw
from shapewright.compiler import Options
from shapewright.compiler.pipeline import to_loops
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.native.dispatch import Dispatcher
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime.executable import measure_at

IMAGES = [{"B": 1, "H": 9, "W": 21}, {"B": 3, "H": 18, "W": 7}, {"B": 2, "H": 7, "W": 8}]
SEQUENCES = [{"B": 1, "T": 1}, {"B": 2, "T": 131}, {"B": 5, "T": 7}, {"B": 1, "T": 48}]
NETWORKS = {
    "layers": ("linear(50)\ngelu()\nlinear(3)\nsoftmax()", ("B", "T", 20), SEQUENCES),
    "attention": ("attention(4, kv_heads=2, causal=True, rope=True)", ("B", "T", 32), SEQUENCES),
    "causal heads": ("attention(2, causal=True)", ("B", "T", 48), SEQUENCES),
    "one key head": ("transformer_block(3, causal=True, kv_heads=1)", ("B", "T", 72), SEQUENCES),
    "window": ("attention(2, causal=True, window_size=20)", ("B", "T", 32), SEQUENCES),
    "window both ways": ("attention(2, window_size=20)", ("B", "T", 32), SEQUENCES),
    "experts": ("moe(5, 2, 24)", ("B", "T", 20), SEQUENCES),
    "class token": ("cls_token()\nlayer_norm()\npool_tokens()", ("B", "T", 12), SEQUENCES),
    "recurrent": ("gru(10)", ("B", "T", 6), SEQUENCES),
    "winograd": (
        "conv(48, kernel_size=3, stride=2, padding='same')\nconv(48, kernel_size=3, padding=1)",
        ("B", 3, "H", "W"),
        IMAGES,
    ),
    "pooled": (
        "conv(20, kernel_size=3)\nmax_pool(3, stride=2, padding=1)\ngroup_norm(2)",
        ("B", 2, "H", "W"),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.usefixtures("one_target_a_case")
def test_every_size_without_compiling_again(name, target):
    source, shape, calls = NETWORKS[name]
    plan = backends.plan_of(source, shape)
    state = backends.random_state(plan)
    runner = Dispatcher(plan.to_module(), state, Settings.of("fast", 2, target), Varying.of(plan))
    for sizes in [*calls, calls[0]]:
        inputs, call = backends.random_inputs(plan, **sizes), runner.at(sizes)
        result = np.full(*call.outputs[0][:1], np.nan, np.float32)
        call.run([inputs["x"], result])
        backends.assert_close(result, backends.run("interpreter", plan, state, inputs)["output"])
    assert runner.compilations == 1


def test_the_arena_is_bounded_by_the_largest_call():
    plan = sw.resolve("linear(300)\nrelu()\nlinear(3)", input_shape=("B", 20))
    runner = Dispatcher(
        plan.to_module(), backends.random_state(plan), Settings.of("fast", 1), Varying.of(plan)
    )

    def arena_after(batch):
        call = runner.at({"B": batch})
        call.run([np.zeros((batch, 20), np.float32), np.empty((batch, 3), np.float32)])
        return call.executable.arena_bytes

    small, large = arena_after(2), arena_after(1000)
    assert small < large <= 1.1 * 1000 * 300 * 4
    assert {arena_after(batch) for batch in (1, 999, 17, 1000)} == {large}


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "attention(x, 1)",
        "attention(x, 4, kv_heads=2, causal=True, rope=True)",
        "attention(x, 2, causal=True, mask=real)",
        "attention(x, 2, causal=True, window_size=5, logit_softcap=3.0)",
        "cross_attention(x, relu(x), 2, mask=real)",
        "transformer_block(x, 2)",
        "latent_attention(x, 2, 8)",
    ],
)
@pytest.mark.usefixtures("one_target_a_case")
def test_attention_never_holds_a_whole_matrix_of_scores(call, is_bound, target):
    length = 16_384
    plan = sw.resolve(f"input(x=[B, T, 32]{', real=bool[B, T]' * ('real' in call)})\n{call}")
    sizes = {"B": 1, "T": length}
    program = bind(plan.lower(), sizes if is_bound else Varying.of(plan).forms)
    image = to_loops(program, Options(target, Numerics.FAST, threads=2)).image
    measure = measure_at(image, () if is_bound else tuple(sizes.values()))
    assert sum(max(map(measure, slot.sizes)) for slot in image.slots) < length * length // 2
