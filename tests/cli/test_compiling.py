import json

import pytest
from support.cli import run

import shapewright as sw
from shapewright.compiler import STAGES


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.hndl").write_text("input([B, 24])\nlinear(40)\nrelu()\nlinear(8)\n")
    return tmp_path / "net.hndl"


def test_lower_prints_a_program_that_parses(net):
    program = sw.uir.parse(run("lower", net).out)
    assert set(program.weights) == set(sw.resolve_file(net).state)


def test_each_stage_has_its_own_text(net):
    outcomes = [run("lower", net, "--stage", stage) for stage in STAGES]
    assert {outcome.err for outcome in outcomes} == {"note: assuming --size B=1\n"}
    assert len({outcome.out for outcome in outcomes if outcome.status == 0}) == len(STAGES)
    assert run("lower", net, "--stage", "binary").status == 2


def test_every_pass_is_timed_and_can_be_dumped(net):
    *passes, llvm, _ = (
        line.split("ms  ")[1] for line in run("lower", net, "--stage", "times").out.splitlines()
    )
    assert (passes[0], passes[-1], llvm) == ("expand_for_kernels", "link", "LLVM")
    dumps = {name: run("lower", net, "--after", name).out for name in passes}
    assert sw.uir.parse(dumps["sink_broadcasts"]).outputs
    assert "strides" in dumps["choose_layouts"] and "strides" not in dumps["form_kernels"]
    assert dumps["flatten"] == run("lower", net, "--stage", "kernels").out
    assert "form_bands" in run("lower", net, "--after", "bands").err


def test_bench_names_the_line_of_each_kernel(net):
    report = json.loads(run("bench", net, "--size", "B=3", "--seconds", 0, "--json").out)
    assert report["inputs"] == {"x": [3, 24]}
    assert report["flops"] >= 2 * 3 * (24 * 40 + 40 * 8)
    assert {"linear(40)", "linear(8)"} <= {kernel["source"] for kernel in report["kernels"]}
    assert "GFLOP/s" in run("bench", net, "--seconds", 0).out


def test_bench_models_many_cores_and_says_so(net):
    net.write_text("input([256, 256])\nlinear(1024)\nrelu()\nlinear(8)\n")
    report = json.loads(run("bench", net, "--cores", 16, "--json").out)
    assert 8 < report["modelled_speed_up"] < 16
    assert sum(step["time"] for step in report["steps"]) == pytest.approx(1)
    waiting = [step["waiting"] for step in report["steps"]]
    assert waiting == sorted(waiting, reverse=True)
    text = run("bench", net, "--cores", 16).out
    assert "a model, not a measurement" in text
    assert "linear(1024)" in text
    assert run("bench", net, "--cores", 0).status == 2
    assert run("bench", net, "--cores", 4, "--threads", 2).status == 2


def test_bench_does_not_blame_the_same_line_of_another_file(net):
    net.with_name("blocks.hndl").write_text("\ndef wide(h):\n    linear(h, 40)\n")
    net.write_text("from blocks import wide\ninput([B, 24])\nlinear(wide(x), 8)\n")
    report = json.loads(run("bench", net, "--seconds", 0, "--json").out)
    sources = {kernel["source"] for kernel in report["kernels"] if kernel["line"] == 3}
    assert sources == {"linear(h, 40) | linear(wide(x), 8)"}
