"""Reads the pages under docs/, and runs their examples."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from support.cli import run

import shapewright as sw

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(
    r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```(?:\n\n```text\n(.*?)\n```)?', re.S | re.M
)
_COMMAND = re.compile(r"^\$ shapewright (.*)\n((?:(?!\$ ).*\n)*)", re.M)


class Block(NamedTuple):
    language: str
    title: str
    code: str
    shown: str  # The text block that follows it.


def page(name):
    return (DOCS / f"{name}.md").read_text("utf-8")


def blocks(name, language=None):
    found = [Block(*parts) for parts in _BLOCK.findall(page(name))]
    return [block for block in found if language in (None, block.language)]


def run_examples(name, before_command=lambda command: None):
    """Run a page's blocks in order, in the current folder, and give the names that they set.

    A block with a title is a file: it is saved for later blocks, and not run.
    """
    names = {"__name__": "example"}
    for language, title, code, shown in blocks(name):
        if title:
            Path(title).write_text(code, "utf-8")
        if language == "python":
            compiled = compile(code, f"{name}.md", "exec")
            if not title:
                exec(compiled, names)
        elif language == "hndl" and not title:
            _check_config(code, shown)
        elif language == "console":
            for command, printed in _COMMAND.findall(code):
                before_command(command)
                status, out, err = run(*shlex.split(command))
                assert status == 0, err
                assert [line for line in printed.splitlines() if line not in out + err] == [], (
                    out + err
                )
    return names


def _check_config(code, shown):
    """What is shown after a config is its error, or how its table begins."""
    if shown.startswith("E_"):
        with pytest.raises(sw.ShapewrightError) as caught:
            sw.resolve(code)
        assert str(caught.value) == shown
    else:
        assert str(sw.resolve(code, directory=Path.cwd())).startswith(shown or "Network: ")
