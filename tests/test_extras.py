"""The base install and each extra, alone in a new environment, at its newest and oldest."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import first_uses
from support.extent import costly

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_MAKE = {"bench", "demo", "docs", "photo", "test"}
DECLARED = {"base": PROJECT["dependencies"]} | {
    name: lines for name, lines in EXTRAS.items() if name not in FOR_MAKE
}
# Each other release of PyTorch is a download of gigabytes.
(TORCH,) = (line for line in EXTRAS["test"] if Requirement(line).name == "torch")


def oldest(name):
    """Its own packages at their lower bounds. What they need in turn is left at its newest."""
    pins = []
    for each in map(Requirement, DECLARED[name]):
        if each.name not in (PROJECT["name"], "torch"):
            (bound,) = (part.version for part in each.specifier if part.operator == ">=")
            pins.append(f"{each.name}=={bound}")
    return pins


def case(name, age):
    if name == "timm" and not os.environ.get("SHAPEWRIGHT_TEST_TIMM"):
        skip = pytest.mark.skip("SHAPEWRIGHT_TEST_TIMM is not set")
        return pytest.param(name, age, marks=skip)
    return costly(name, age)


@pytest.mark.parametrize("name", DECLARED)
def test_every_package_has_a_lower_bound_and_every_extra_a_use(name):
    assert name == "torch" or oldest(name)
    assert name == "base" or callable(getattr(first_uses, name))


@pytest.mark.parametrize(
    ("name", "age"),
    [
        case(name, age)
        for name in DECLARED
        for age in ("newest", "oldest")
        if (name, age) != ("torch", "oldest")
    ],
)
def test_it_works_alone(name, age, wheel, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    pins = tmp_path / "pins.txt"
    pins.write_text("\n".join([TORCH, *(oldest(name) if age == "oldest" else [])]))
    wanted = wheel if name == "base" else f"{wheel}[{name}]"
    bare = os.environ | {"PYTHONPATH": ""}
    install = "install", "--no-compile", "--only-binary=:all:", "--constraint", pins, wanted
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, *install], env=bare, check=True
    )
    uses = ["usage", "commands"] if name == "base" else [name]
    subprocess.run([python, "-I", first_uses.__file__, *uses], cwd=tmp_path, env=bare, check=True)
