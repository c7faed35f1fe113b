"""Runs HNDL's recorded results against every back end."""

import importlib.util
import json
from pathlib import Path

import pytest

import shapewright

FOLDER = Path(__file__).parent / "language"
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text("utf-8").splitlines()]

spec = importlib.util.spec_from_file_location("check_language_cases", FOLDER / "check_cases.py")
runner = importlib.util.module_from_spec(spec)
spec.loader.exec_module(runner)


@pytest.mark.parametrize("backend", ["none", "torch", "native"])
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case, backend):
    runner.check_case(case, shapewright, backend)
