import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import run

import shapewright as sw
from shapewright.cli import COMMANDS

CASES = Path(__file__).parents[1] / "conformance" / "language" / "cases.jsonl"
PAD_PAGE = [json.loads(line) for line in CASES.read_text().splitlines() if '"pad-page-' in line]


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.json").write_text('{"input_shape": ["B", 16], "output_shape": ["B", 10]}')
    (tmp_path / "net.hndl").write_text("linear()\npad(1, 1)\n")
    return tmp_path / "net.hndl"


@pytest.mark.parametrize(("number", "count"), list(enumerate([112, 0, 136, 0])))
def test_inspect_prints_the_table_and_the_count(number, count, tmp_path):
    case = PAD_PAGE[number]
    (tmp_path / "n.hndl").write_text(case["source"])
    shapes = [",".join(map(str, case[f"{end}_shape"])) for end in ("input", "output")]
    status, out, _ = run(
        "inspect", tmp_path / "n.hndl", "--input", shapes[0], "--output", shapes[1]
    )
    assert status == 0
    assert out.startswith("Plan: n.hndl\nSemantic digest: ")
    assert out.endswith(f"\n\n{case['table']}\n\nParameters: {count}\n")


@pytest.mark.parametrize("shape", ["B,7", "[B, 7]", '("B", 7)', "x=B,7", "float32:B,7"])
def test_ways_to_write_a_shape(shape, net):
    assert "Network: [B, 7] -> [B, 10]" in run("inspect", net, "--input", shape).out


def test_named_inputs_with_dtypes(tmp_path):
    (tmp_path / "n.hndl").write_text("add(embedding(ids, 9, 4), extra)")
    words = ["--input", "ids=int64:B,T", "--input", "extra=B,T,?", "--size", "T=5"]
    assert "out=[B, 5, 4]" in run("inspect", tmp_path / "n.hndl", *words).out


def test_flags_of_hndl(net, tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"input_shape": ["B", 3], "output_shape": ["B", 4], "notes": 1}')
    words = ["--sidecar", other, "--profile", "--batch-size", 2, "--device", "cpu"]
    plan = sw.resolve_file(net, sidecar=other)
    assert run("inspect", net, *words).out.endswith(f"{plan.profile(2).summary()}\n")
    assert run("mermaid", net, "--sidecar", other, "--out", tmp_path / "n.md").status == 0
    assert (tmp_path / "n.md").read_text().strip() == plan.to_mermaid().strip()


def test_a_plans_json_is_a_network_too(net, tmp_path):
    (tmp_path / "plan.json").write_text(run("inspect", net, "--json").out)
    assert run("inspect", tmp_path / "plan.json").out.endswith("Parameters: 136\n")
    assert "(nodes=2, params=136)" in run("check", tmp_path / "plan.json").out
    assert "is a sidecar" in run("inspect", net.with_suffix(".json")).err


def test_a_near_miss_names_the_network_that_was_meant(net, tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert f"write {tmp_path / 'model.safetensors'}" in run("inspect", tmp_path).err
    assert f"write {net}" in run("inspect", net.with_suffix("")).err
    assert "write zoo:lenet" in run("inspect", "lenet").err


def test_check_reports_each_file_of_a_tree(net, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "bad.hndl").write_text("input([B, 3])\nReLU()\n")
    (tmp_path / "sub" / "blocks.hndl").write_text("def f(h):\n    relu(h)\n")
    status, out, err = run("check", tmp_path)
    assert status == 1
    assert f"✓ {net} (nodes=2, params=136)" in out
    assert out.endswith("Check completed: 2 passed, 1 failed.\n")
    assert "bad.hndl: E_SYNTAX (line 2" in err
    reports = json.loads(run("check", tmp_path, "--json").out)
    assert [error["line"] for each in reports for error in each.get("errors", ())] == [2]


@pytest.mark.parametrize("option", ["--input", "--output", "--sidecar"])
def test_check_refuses_shapes_for_a_saved_plan(net, option, monkeypatch):
    monkeypatch.chdir(net.parent)
    Path("plan.json").write_text(sw.resolve_file(net).to_json())
    status, _, err = run("check", net, "plan.json", option, "B,3")
    assert status == 2 and "plan.json has its shapes already" in err


def test_check_fails_where_there_is_nothing_to_check(tmp_path):
    assert run("check", tmp_path).status == 1


def test_check_ends_quietly_when_its_reader_has_gone(net):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-m", "shapewright", "check", net]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_check_ends_quietly_when_interrupted(net, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("shapewright.language.check_file", interrupt)
    assert run("check", net) == (130, "", "")


def test_check_imports_nothing_slow(net):
    slow = "sys.modules.update(dict.fromkeys(['torch', 'llvmlite', 'numpy', 'typer']))"
    script = f"import sys; {slow}; from shapewright.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "check", net], capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--input", "B,,3"], 2, "not a shape"),
        (["--input", "B,1", "--input", "B,2"], 2, "give each a name"),
        (["--size", "B"], 2, "not like T=128"),
        (["--input", "B,0"], 1, "E_SCHEMA"),
        (["--output", "B,2"], 1, "E_CONSTRAINT"),
        (["--sidecar", "nowhere.json"], 1, "E_FILE"),
    ],
)
def test_mistakes(words, status, said, net):
    outcome = run("inspect", net, *words)
    assert (outcome.status, outcome.out) == (status, "")
    assert said in outcome.err


def test_help_and_the_manual_list_every_command():
    shown, manual = (
        run("--help").out,
        (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8"),
    )
    assert [name for name in COMMANDS if name not in shown or f"| `{name}" not in manual] == []
    assert run("--version").out == f"shapewright {sw.__version__}\n"
