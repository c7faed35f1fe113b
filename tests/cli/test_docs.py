"""Runs the examples of the pages on the command line, weights and the zoo."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.cli import run
from support.published import CAT, checkpoint

import shapewright as sw

DOCS = Path(__file__).parents[2] / "docs"
TEXT = "".join((DOCS / f"{name}.md").read_text("utf-8") for name in ("cli", "weights", "zoo"))
COMMANDS = re.findall(r"^\$ shapewright (.*)\n((?:[^$`].*\n)*)", TEXT, re.MULTILINE)
PROGRAMS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("command", "shown"), COMMANDS, ids=range(len(COMMANDS)))
def test_command(command, shown):
    for name, address in sw.zoo.CHECKPOINTS.items():
        if address in command:
            checkpoint(name)
    shutil.copy(CAT, "cat.png")
    status, out, _ = run(*shlex.split(command))
    assert status == 0
    assert shown in out


@pytest.mark.parametrize("code", PROGRAMS, ids=range(len(PROGRAMS)))
def test_python(code):
    exec(code, {})


def test_the_mismatch_report():
    save_file({"nodes.n_fc.weight": np.ones((3, 4)), "fc.b": np.ones(4)}, "w.safetensors")
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.compile(sw.resolve("linear(4, name='fc')", input_shape=("B", 3)), "w.safetensors")
    assert f"```text\n{caught.value}\n```" in TEXT


@pytest.mark.parametrize("name", sw.zoo.NAMES)
def test_the_table_of_the_zoo(name):
    count, address = re.search(rf"\| `{name}` \|.*\| ([\d,]+) \| `?(.*?)`? ?\|\n", TEXT).groups()
    assert count == f"{sw.zoo(name).parameter_count:,}"
    assert address == sw.zoo.CHECKPOINTS.get(name, "")
