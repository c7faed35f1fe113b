"""The package as it was at another commit, to compare this checkout with."""

from __future__ import annotations

import argparse
import compileall
import io
import subprocess
import tarfile
from pathlib import Path

from benchmarks.cases import CACHE
from benchmarks.workloads import HERE


def resolved(revision: str) -> str:
    """As an argument's `type`."""
    try:
        return _git("rev-parse", "--short", f"{revision}^{{commit}}").decode().strip()
    except subprocess.CalledProcessError:
        raise argparse.ArgumentTypeError(f"no commit is {revision}") from None


def source_at(commit: str) -> Path:
    """The folder to put on `PYTHONPATH`."""
    folder = CACHE / "commits" / commit
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        with tarfile.open(fileobj=io.BytesIO(_git("archive", f"{commit}:src"))) as archive:
            archive.extractall(partial, filter="data")
        partial.rename(folder)
        compileall.compile_dir(folder, quiet=1)
    return folder


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=HERE.parent)
