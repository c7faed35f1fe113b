"""What only a shell or a terminal sees: help, completion and progress."""

import contextlib
import os
import subprocess
import sys

import pytest
from support.cli import run

from shapewright.cli import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_flags_are_shown_without_a_value(name):
    status, out, _ = run(name, "-h")
    assert status == 0
    assert "--help" in out
    assert "<bool>" not in out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("gen", "generate"), ("run --wei", "--weights"), ("ops layer_n", "layer_norm")],
)
def test_completion(typed, offered, monkeypatch):
    monkeypatch.setenv("_SHAPEWRIGHT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"shapewright {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert run().out.split() == [offered]


def test_compiling_shows_on_a_terminal_only(monkeypatch):
    pty = pytest.importorskip("pty")
    words = ["bench", "zoo:lenet", "--seconds=0"]
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.setenv("TERM", "xterm")
    assert "Compiling" not in run(*words).err

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "shapewright", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # Its end.
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0
    assert b"Compiling" in shown
