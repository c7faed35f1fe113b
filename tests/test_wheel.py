"""What a user installs: the wheel, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.extent import costly

ROOT = Path(__file__).parents[1]
RUN_THE_ZOO = """
import importlib.util, shutil, numpy as np, shapewright as sw
assert not importlib.util.find_spec("torch") and not shutil.which("cc")
assert "site-packages" in sw.__file__
np.save("x.npy", np.ones((2, 1, 28, 28), np.float32))
assert sw.compile(sw.zoo("lenet"), seed=0)(np.load("x.npy")).shape == (2, 10)
"""


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file())
    wanted = {p.relative_to(ROOT / "src").as_posix() for p in files if "__pycache__" not in p.parts}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == wanted
    assert {".hndl", ".ll", ".c", ".pyi", ".typed"} <= {Path(name).suffix for name in held}


@pytest.mark.parametrize("source", [costly("wheel"), costly("git")])
def test_a_bare_install_runs_the_zoo(source, wheel, tmp_path):
    folder = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    subprocess.run([sys.executable, "-m", "venv", folder.parent], check=True)
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([folder / "pip", "install", "--quiet", requirement], check=True)

    def run(program, *words):
        bare = os.environ | {"PATH": str(folder), "PYTHONPATH": ""}
        command = [shutil.which(program, path=folder), *words]
        return subprocess.run(command, env=bare, cwd=tmp_path, capture_output=True, text=True)

    assert run("python", "-c", RUN_THE_ZOO).stderr == ""
    assert run("shapewright", "run", "zoo:lenet", "x.npy").returncode == 0
    assert 'pip install "onnx>=' in run("shapewright", "export", "zoo:lenet", "-o", "a.onnx").stderr
