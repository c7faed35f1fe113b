import tempfile

import pytest


def pytest_configure(config):
    """Tests, and the processes that they start, leave the developer's cache of code alone."""
    folder, patch = tempfile.TemporaryDirectory(prefix="shapewright-"), pytest.MonkeyPatch()
    patch.setenv("SHAPEWRIGHT_CACHE", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
