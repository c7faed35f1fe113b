import zlib
from dataclasses import replace

import pytest
from support.extent import EVERYTHING

from shapewright.compiler.kernels.verifier import verify_pass
from shapewright.compiler.passes import observing
from shapewright.compiler.tuning import TUNINGS
from shapewright.runtime import TARGETS

TARGET_NAMES = ["avx2", "avx512", "neon"]


@pytest.fixture(autouse=True)
def every_pass_is_verified():
    with observing(verify_pass):
        yield


@pytest.fixture
def winograd_always_pays(monkeypatch):
    for name, tuning in TUNINGS.items():
        monkeypatch.setitem(TUNINGS, name, replace(tuning, transform_vector=0, transform_trips=0))
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")


@pytest.fixture(params=TARGET_NAMES)
def target(request):
    """LLVM splits or joins vectors as the host needs, so every schedule runs anywhere."""
    return TARGETS[request.param]


@pytest.fixture
def one_target_a_case(request):
    """Unless everything is asked for, a costly family spreads its cases over the targets."""
    case = dict(request.node.callspec.params)
    name = case.pop("target")
    if not EVERYTHING and name != TARGET_NAMES[zlib.crc32(repr(case).encode()) % len(TARGET_NAMES)]:
        pytest.skip("SHAPEWRIGHT_TEST_ALL is not set")
