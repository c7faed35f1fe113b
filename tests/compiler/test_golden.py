"""The schedules of a few networks are pinned, so that a change to any of them shows in review."""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest
from support.snapshots import assert_matches

import shapewright as sw
from shapewright.compiler import Options
from shapewright.compiler.kernels.kernel import kernels_in
from shapewright.compiler.linking import link
from shapewright.compiler.loops.text import format_routine
from shapewright.compiler.pipeline import to_kernels
from shapewright.ir.numerics import Numerics
from shapewright.ir.passes import bind
from shapewright.native.varying import Varying

GOLDEN = Path(__file__).with_name("golden")
NETWORKS = {
    "convolutions": """
        input([1, 3, 112, 112])
        relu(conv(96, kernel_size=3, stride=2, padding=1))
        h = relu(batch_norm(conv(96, kernel_size=3, padding=1)))
        h + conv(h, 96, kernel_size=3, padding=1, groups=96)
        global_avg_pool()
    """,
    "decoder": """
        input([B, T, 128])
        transformer_block(2, causal=True)
    """,
    "recurrent": """
        input([4, 20, 64])
        gru(128)
        linear(flatten(), 1000)
    """,
}


def schedules(source, options):
    """A line for each kernel's choices, then one for each step, with a digest of its loops."""
    module = sw.resolve("\n".join(map(str.strip, source.splitlines()))).to_module()
    kernels = to_kernels(bind(module.program, Varying.of(module).forms), options)
    for kernel in kernels_in(kernels.items):
        loops = " ".join(f"{axis}<{axis.last + 1}" for axis in kernel.axes + kernel.reduction_axes)
        yield f"{loops} | along {kernel.lanes}" + (f" | {kernel.strips}" if kernel.strips else "")
    linked = link(kernels, options)
    for step in linked.image.prepare + linked.image.run:
        text = format_routine("", linked.routines[step.routine])
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        yield f"{digest} {step.label} | {step.tasks} tasks"


@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_schedules_are_as_committed(name, cores, target):
    options = Options(replace(target, cores=cores), Numerics.FAST, threads=cores)
    text = "".join(f"{line}\n" for line in schedules(NETWORKS[name], options))
    assert_matches(GOLDEN / f"{name}-{target.name}-{cores}.txt", text)
