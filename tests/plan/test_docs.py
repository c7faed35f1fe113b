"""Runs the manual's examples. The text block after a config is its error."""

import re
from pathlib import Path

import pytest

import shapewright as sw

DOCS = Path(__file__).parents[2] / "docs"
REFUSED = re.findall(
    r"```hndl\n(.*?)```\n\n```text\n(.*?)\n```", (DOCS / "shapes.md").read_text("utf-8"), re.DOTALL
)


@pytest.mark.parametrize("page", ["shapes.md", "plans.md"])
def test_python(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize(("source", "shown"), REFUSED, ids=range(len(REFUSED)))
def test_error(source, shown):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve(source)
    assert str(caught.value) == shown
