"""A step's attention at real widths runs in bands, each of which reads a group's cache once."""

import numpy as np
import pytest
from support.extent import costly

import shapewright as sw
from shapewright.compiler.kernels.formulas import Role
from shapewright.compiler.passes import observing
from shapewright.native import settings
from shapewright.runtime.target import TARGETS

PARTS = [70, 1, 1, 9, 24, 3]


@pytest.mark.parametrize(
    ("target", "heads", "kv_heads", "options"),
    [
        ("avx512", 3, 1, "head_dim=64"),
        costly("avx2", 14, 2, "head_dim=64"),
        costly("avx512", 8, 2, "head_dim=128, window_size=40"),
        costly("avx2", 2, 2, "head_dim=80, window_size=600"),
        costly("avx512", 2, 2, "head_dim=96, logit_softcap=5.0"),
        costly("neon", 32, 1, "head_dim=32"),
    ],
)
def test_bands_give_the_logits_of_the_whole(target, heads, kv_heads, options, monkeypatch):
    monkeypatch.setattr(settings, "host_target", lambda: TARGETS[target])
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    layer = f"attention({heads}, kv_heads={kv_heads}, causal=True, rope=True, {options})\n"
    source = f"embedding(11, 32)\n{layer * 2}linear(11)"
    plan = sw.resolve(source, input_shape=("B", "T"), input_dtype="int64")
    model, passes = sw.compile(plan, seed=0, threads=2), []
    ids = np.random.default_rng(0).integers(11, size=(2, sum(PARTS)))
    ends, session = np.cumsum(PARTS), model.session()
    with observing(passes.append):
        logits = [session.feed(part) for part in np.split(ids, ends[:-1], 1)]
    whole = sw.compile(plan.bind(B=2, T=sum(PARTS)), seed=0, numerics="exact")(ids)
    np.testing.assert_allclose(np.stack(logits, 1), whole[:, ends - 1], atol=1e-5)

    (kernels,) = (each.result for each in passes if each.name == "form_bands")
    scores = [b for b in kernels.layouts if "T_past" in str(b.shape[-1])]
    assert any(b.role is Role.SLICE for b in scores)
    for buffer in scores:
        assert buffer.role is Role.SLICE or "$T" not in map(str, buffer.shape)
        assert heads == kv_heads or heads // kv_heads in buffer.shape
