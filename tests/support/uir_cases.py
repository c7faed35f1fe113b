"""The format's conformance cases, and the judge that comes with them."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "conformance" / "uir"
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text("utf-8").splitlines()]
VALID_CASES = [case for case in CASES if case["exit"] == 0]

_judge = runpy.run_path(str(FOLDER / "check_cases.py"))["judge"]


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


def write_case(case, folder):
    """Put the program and its input files in `folder`, and return the program's path."""
    for name, contents in case.get("inputs", {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes.fromhex(contents))
    (folder / "program.uir").write_bytes(case["source"].encode())
    return folder / "program.uir"


def fault(case, exit_code, stdout, stderr=""):
    """What is wrong with a run, or None."""
    return _judge(subprocess.CompletedProcess([], exit_code, stdout, stderr), case)
