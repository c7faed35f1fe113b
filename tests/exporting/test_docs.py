"""Runs the examples of the page on deployment, in order."""

import re
import subprocess
from pathlib import Path

import numpy as np
from support.c_programs import needs_gcc

TEXT = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


@needs_gcc
def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    names = {}
    for code in blocks("python"):
        exec(code, names)
    Path("main.c").write_text(*blocks("c"))
    printed = subprocess.check_output(["sh", "-c", *blocks("sh")], text=True)
    wanted = names["model"](names["x"])[0]
    np.testing.assert_allclose(np.array(printed.split(), float), wanted, atol=1e-5)
