"""The operator reference is current, and `shapewright ops` shows it."""

import json
import sys
from pathlib import Path

import pytest

import shapewright as sw
from shapewright.cli import main
from shapewright.language import reference

FOLDER = Path(__file__).parents[2] / "docs" / "operators"
REGISTRY = sw.Registry.builtins()


def files(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


@pytest.fixture
def ops(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stopped:
            main(["ops", *map(str, words)])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_no_page_is_stale(ops, tmp_path):
    assert ops("--write", tmp_path / "new" / "pages") == (0, "", "")
    fresh, saved = files(tmp_path / "new" / "pages"), files(FOLDER)
    stale = sorted(name for name in fresh | saved if fresh.get(name) != saved.get(name))
    assert not stale, "run shapewright ops --write docs/operators, and delete pages left over"


def test_a_page_is_made_from_any_declaration():
    @sw.declare(
        "blend",
        shape="x[B, D], ids?[B, 1]:int64 -> out[B, D]",
        args={"amount": sw.Arg(float, 0.5, min=0, max=1, help="How much of |x| to\nuse.")},
        positional=("amount",),
        examples=[sw.Example("blend()", ("B", "?"), ("B", 3), "Halfway.")],
    )
    def blend(args, x, ids):
        """Mixes in the magnitude."""
        return x + abs(x) * args.amount

    registry = sw.Registry.builtins()
    lines = reference.page(registry.add(blend), registry).splitlines()
    assert {
        "Category: custom. Identity in a saved plan: `blend@1`.",
        "blend(x, amount=0.5, *, ids=None)",
        "| `ids` | optional input | `[B, 1]` | `int64` |",
        r"| `amount` | float | `0.5` | `>= 0` and `<= 1` | How much of \|x\| to use. |",
        "input([B, ...])",
        "0      n0    blend      x=[B, 3]      out=[B, 3]",
        "Parameters: 0",
    } <= set(lines)


def test_the_list_has_every_operator_under_its_category(ops):
    status, text, _ = ops()
    listed, category = {}, None
    for line in text.splitlines():
        if line.startswith(" "):
            listed[line.split()[0]] = category
        else:
            category = line
    assert status == 0
    assert listed == {operator.alias: operator.category for operator in REGISTRY.operators}


@pytest.mark.parametrize("name", ["drop_path", "stochastic_depth", "stochastic_depth@1"])
def test_a_page_is_found_by_name_or_identity(ops, name):
    assert ops(name) == (0, reference.page(REGISTRY.get("drop_path")), "")


def test_a_terminal_gets_the_page_laid_out(ops, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, text, _ = ops("pad")
    assert "Parameters: 136" in text
    assert "```" not in text


def test_json(ops):
    everything = json.loads(ops("--json")[1])
    pad = json.loads(ops("pad", "--json")[1])
    assert [each["name"] for each in everything] == list(REGISTRY.aliases)
    assert pad in everything
    assert pad["arguments"]["mode"]["default"] == "constant"


def test_faults(ops, tmp_path):
    status, text, error = ops("layernorm")
    assert (status, text) == (1, "")
    assert "did you mean layer_norm?" in error
    assert ops("pad", "--write", tmp_path)[0] == 2
    (tmp_path / "file").touch()
    assert "E_FILE" in ops("--write", tmp_path / "file")[2]
