"""Runs the manual's examples. A text block after a config is how its plan or its error begins."""

import re
from pathlib import Path

import pytest

import shapewright as sw
from shapewright.language import check_file
from shapewright.plan import Limits

DOCS = Path(__file__).parents[2] / "docs"
TEXT = "".join(
    (DOCS / name).read_text("utf-8") for name in ("language.md", "errors.md", "drawing.md")
)
FILES = dict(re.findall(r'```hndl title="(.+?)"\n(.*?)```', TEXT, re.DOTALL))
CONFIGS = re.findall(r"```hndl\n(.*?)```(?:\n\n```text\n(.*?)\n```)?", TEXT, re.DOTALL)


@pytest.mark.parametrize(("source", "shown"), CONFIGS, ids=range(len(CONFIGS)))
def test_config(source, shown, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        assert check_file(tmp_path / name) is None
    if shown.startswith("E_"):
        with pytest.raises(sw.ShapewrightError) as caught:
            sw.resolve(source)
        assert str(caught.value) == shown
    else:
        assert str(sw.resolve(source, directory=tmp_path)).startswith(shown or "Network: ")


@pytest.mark.parametrize(
    "code", re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL), ids=lambda code: code[:20]
)
def test_python(code):
    exec(code, {})


def test_limits():
    rows = re.findall(r"\| `(max_\w+)` \| ([\d,]+) \|", TEXT)
    assert rows
    assert rows == [(name, f"{getattr(Limits(), name):,}") for name, _ in rows]
