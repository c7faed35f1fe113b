import pytest

from shapewright.runtime import TARGETS


@pytest.fixture(params=["avx2", "avx512", "neon"])
def target(request):
    """LLVM splits or joins vectors as the host needs, so every schedule runs anywhere."""
    return TARGETS[request.param]
