"""What only a shell or a terminal sees: help, completion and progress."""

import sys

import pytest
from support.cli import run
from support.terminal import shown_on_a_terminal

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
    words = ["bench", "zoo:lenet", "--seconds=0"]
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.setenv("TERM", "xterm")
    assert "Compiling" not in run(*words).err

    shown = shown_on_a_terminal([sys.executable, "-m", "shapewright", *words])
    assert b"Compiling" in shown
