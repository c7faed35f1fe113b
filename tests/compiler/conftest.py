from dataclasses import replace

import pytest

from shapewright.compiler.kernels.verifier import verify_pass
from shapewright.compiler.passes import observing
from shapewright.compiler.tuning import TUNINGS
from shapewright.runtime import TARGETS


@pytest.fixture(autouse=True)
def every_pass_is_verified():
    with observing(verify_pass):
        yield


@pytest.fixture
def winograd_always_pays(monkeypatch):
    for name, tuning in TUNINGS.items():
        monkeypatch.setitem(TUNINGS, name, replace(tuning, transform_vector=0, transform_trips=0))
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")


@pytest.fixture(params=["avx2", "avx512", "neon"])
def target(request):
    """LLVM splits or joins vectors as the host needs, so every schedule runs anywhere."""
    return TARGETS[request.param]
