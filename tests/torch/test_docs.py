"""Runs the Python of each page in order. Blocks with a title need GPUs, and are only parsed."""

import re
from pathlib import Path

import pytest

from shapewright.ir.composites import COMPOSITES

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page", ["torch.md", "hndl.md", "extending.md", "trainer.md", "generation.md"]
)
def test_examples(page):
    blocks = re.findall(r"```python(.*?)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    namespace = {"__name__": "example"}
    try:
        for title, code in blocks:
            compiled = compile(code, page, "exec")
            if not title:
                exec(compiled, namespace)
    finally:
        for name in list(COMPOSITES):
            if COMPOSITES[name].decomposition.__module__ == "example":
                del COMPOSITES[name]
