"""Runs the manual's programs. A console block after one shows a command and all that it prints."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.manual import page
from typer.testing import CliRunner

from shapewright import uir
from shapewright.cli.uir import NO_BUFFERS, app

TEXT = page("uir") + page("uir-tutorial") + page("gpu")
EXAMPLE = re.compile(
    r"```uir\n(.*?)```(?:\n\n```console\n\$ shapewright uir (.*?)\n(.*?)```)?", re.DOTALL
)
EXAMPLES = EXAMPLE.findall(TEXT)


def printed(source, command):
    """What the command prints in the current folder."""
    Path("example.uir").write_text(source)
    np.savez("x.npz", x=np.float32([1, 2, 3, 4]))
    result = CliRunner().invoke(app, command or "run example.uir", catch_exceptions=False)
    return result.stdout + result.stderr


@pytest.mark.parametrize(("source", "command", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_program(source, command, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert printed(source, command) == (shown if command else f"{NO_BUFFERS}\n")


def test_python():
    (code,) = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    exec(code, {})


def test_limits():
    rows = re.findall(r"^\| `(\w+)`.* \| ([\d,]+) \| `--max", TEXT, re.MULTILINE)
    assert rows == [(name, f"{getattr(uir.Limits(), name):,}") for name in uir.Limits.__slots__]
