"""Runs the manual's examples, and checks the facts that it copies from the code."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.c_programs import needs_gcc
from support.manual import DOCS, blocks, page, run_examples
from support.published import CAT, checkpoint

import shapewright as sw
from shapewright.ir.composites import COMPOSITES

APART = {
    "architecture",  # It quotes the source.
    "checkpoints",
    "cli",
    "deployment",
    "gpu",
    "training",
    "uir",  # See uir/test_docs.py.
    "uir-tutorial",
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = set(COMPOSITES)
    yield
    for name in set(COMPOSITES) - known:
        if COMPOSITES[name].decomposition.__module__ == "example":
            del COMPOSITES[name]


@pytest.mark.parametrize("name", sorted({path.stem for path in DOCS.glob("*.md")} - APART))
def test_examples(name):
    run_examples(name)


def test_the_readme():
    run_examples("../README")


def test_models_by_name():
    checkpoint("minilm")
    run_examples("checkpoints")


def test_the_command_line():
    def fetch(command):
        for name, address in sw.zoo.CHECKPOINTS.items():
            if address in command:
                checkpoint(name)

    shutil.copy(CAT, "cat.png")
    run_examples("cli", fetch)


@needs_gcc
def test_deployment():
    names = run_examples("deployment")
    (program,), (command,) = blocks("deployment", "c"), blocks("deployment", "sh")
    Path("main.c").write_text(program.code)
    printed = subprocess.check_output(["sh", "-c", command.code], text=True)
    wanted = names["model"](names["x"])[0]
    np.testing.assert_allclose(np.array(printed.split(), float), wanted, atol=1e-5)


def test_training():
    from sklearn.datasets import load_iris

    iris = load_iris()
    rows = [[*x, iris.target_names[kind]] for x, kind in zip(iris.data, iris.target, strict=True)]
    lines = [",".join(map(str, row)) for row in ([*iris.feature_names, "species"], *rows)]
    Path("iris.csv").write_text("\n".join(lines))
    run_examples("training")


def test_the_mismatch_report():
    save_file({"nodes.n_fc.weight": np.ones((3, 4)), "fc.b": np.ones(4)}, "w.safetensors")
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.compile(sw.resolve("linear(4, name='fc')", input_shape=("B", 3)), "w.safetensors")
    assert f"```text\n{caught.value}\n```" in page("weights")


@pytest.mark.parametrize("name", sw.zoo.NAMES)
def test_the_table_of_the_zoo(name):
    row = re.search(rf"\| `{name}` \|.*\| ([\d,]+) \| `?(.*?)`? ?\|\n", page("zoo"))
    assert row[1] == f"{sw.zoo(name).parameter_count:,}"
    assert (row[2] if row[2].startswith("hf:") else None) == sw.zoo.CHECKPOINTS.get(name)


def test_every_extra_is_listed():
    project = tomllib.loads((DOCS.parent / "pyproject.toml").read_text("utf-8"))["project"]
    assert [x for x in project["optional-dependencies"] if f"`{x}`" not in page("index")] == []
