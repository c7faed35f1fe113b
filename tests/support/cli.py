"""Runs the command line in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from shapewright.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*words):
    """Anything that would be a traceback for a user is raised here."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main([str(word) for word in words])
    return Outcome(ended.value.code, out.getvalue(), err.getvalue())
