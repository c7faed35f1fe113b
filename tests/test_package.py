"""The names at the top of the package."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import shapewright as sw

OF_HNDL = """
    resolve resolve_file resolve_callable ops Symbol Registry operator Arg Example Policy NodeView
    ResolvedPlan PlanDiff PlanProfile HNDLError normal uniform truncated_normal xavier_uniform
    xavier_normal orthogonal kaiming_uniform kaiming_normal
"""


def test_every_name_of_hndl_is_exported():
    assert set(OF_HNDL.split()) <= set(sw.__all__)


@pytest.mark.parametrize("name", dir(sw))
def test_every_name_can_be_imported(name):
    assert getattr(sw, name) is not None


def test_type_checkers_see_every_name():
    nodes = list(ast.walk(ast.parse(Path(sw.__file__).read_text("utf-8"))))
    imported = {node.asname for node in nodes if isinstance(node, ast.alias)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name)}
    assert set(sw.__all__) <= imported | assigned, "import it under TYPE_CHECKING too"


def test_resolving_and_drawing_import_neither_torch_nor_llvmlite():
    code = (
        "import sys, shapewright as sw\n"
        "sw.resolve('linear(2)', input_shape=('B', 4)).to_svg()\n"
        "print(sorted({'torch', 'llvmlite'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
