"""Runs a command as a terminal would see it."""

import contextlib
import os
import subprocess

import pytest


def shown_on_a_terminal(command):
    """The bytes that a command, which must succeed, writes to its standard error."""
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # Its end.
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0
    return shown
