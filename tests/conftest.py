import gc
import sys
import tempfile

import pytest


def pytest_configure(config):
    """The environment of the tests, and of the processes that they start."""
    folder, patch = tempfile.TemporaryDirectory(prefix="shapewright-"), pytest.MonkeyPatch()
    patch.setenv("SHAPEWRIGHT_CACHE", folder.name)  # Leaves the developer's cache of code alone.
    # Each core has a worker of its own, which PyTorch's and NumPy's spinning threads would starve.
    patch.setenv("OMP_NUM_THREADS", "1")
    patch.setenv("ORT_DISABLE_TELEMETRY", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks PyTorch and ten thousand test items again.


@pytest.fixture(autouse=True)
def seeded_torch():
    """A test draws the same numbers, whichever tests ran before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, pytestconfig):
    from hatchling.builders.wheel import WheelBuilder

    (path,) = WheelBuilder(str(pytestconfig.rootpath)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    return path
