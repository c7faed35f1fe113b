"""The benchmark's machinery. No time is asserted on."""

import argparse
import json
import subprocess
import sys

import pytest

from benchmarks import report
from benchmarks.decoding import final_memory
from benchmarks.race import Score
from benchmarks.workloads import HERE, all_workloads, matching

ROOT = HERE.parent
WORKLOADS = all_workloads()


@pytest.mark.parametrize("name", [name for name, each in WORKLOADS.items() if each.source])
def test_every_network_resolves(name):
    assert not WORKLOADS[name].bound_plan().symbols


def test_a_race_checks_each_contestants_output(tmp_path):
    words = ["mlp_b1", "--quick", "--alone", "--with", "onnxruntime", "--json", tmp_path / "r.json"]
    subprocess.run([sys.executable, "-m", "benchmarks", *words], cwd=ROOT, check=True)
    scores = json.loads((tmp_path / "r.json").read_text())["results"]["mlp_b1"]
    assert list(scores) == ["shapewright", "onnxruntime"]
    assert all(0 < score["error"] < 1e-4 for score in scores.values())


def test_the_ratio_is_against_the_fastest_peer_and_needs_a_right_answer():
    peers = {"a": Score(3, 3, 0), "b": Score(2, 2, 0), "c": Score(failure="absent")}
    right = report.Result(WORKLOADS["mlp_b1"], {"shapewright": Score(4, 4, 0), **peers})
    wrong = report.Result(WORKLOADS["mlp_b1"], {"shapewright": Score(1, 1, 0.1), **peers})
    assert (right.ratio, wrong.ratio) == (0.5, None)
    assert "(wrong)" in report.markdown([wrong], 2, 1)


def test_a_pattern_that_matches_nothing_is_refused():
    names, parser = ["ab", "ac", "b"], argparse.ArgumentParser()
    assert matching(names, ["b", "*b", "a?"], parser) == ["b", "ab", "ac"]
    with pytest.raises(SystemExit):
        matching(names, ["a*", "c"], parser)


def test_memory_is_that_of_the_leanest_setting_after_the_last_long_prompt():
    figures = [(0, 512, 5), (1, 512, 9), (1, 512, 7), (1, 32, 3)]
    runs = [{"repeat": repeat, "length": n, "resident": size} for repeat, n, size in figures]
    assert final_memory(runs, "resident") == 7


def test_only_the_results_of_the_page_are_rewritten(tmp_path):
    page, before = tmp_path / "page.md", report.PAGE.read_text("utf-8")
    page.write_text(before, "utf-8")
    report.rewrite_page("standard", "a\\1b", page)
    after = page.read_text("utf-8")
    assert "<!-- standard -->\na\\1b\n<!-- end of standard -->" in after
    assert after.partition("<!-- end")[2] == before.partition("<!-- end")[2]


def test_part_of_a_suite_may_not_replace_its_table():
    name = next(iter(all_workloads()))
    command = [sys.executable, "-m", "benchmarks", name, "--write", "--prepare"]
    done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "--write would drop the figures of" in done.stderr
