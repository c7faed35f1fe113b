"""Files that replace others, and what a killed writer leaves of them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

import pytest

from shapewright.diagnostics import locking
from shapewright.diagnostics.writing import partial_file, replacing

WRITE = """
with replacing(folder / "theirs") as file:
    file.write(b"whole")
    print(flush=True)
    sys.stdin.read()
"""
HOLD_THE_FOLDER = """
with locked_folder(folder):
    print(flush=True)
    sys.stdin.read()
"""
PRELUDE = """
import pathlib, sys
from shapewright.diagnostics.locking import locked_folder
from shapewright.diagnostics.writing import replacing
folder = pathlib.Path(sys.argv[1])
"""


@contextmanager
def paused(code, folder):
    """Another process, which goes on when the block ends."""
    command = [sys.executable, "-c", PRELUDE + code, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


def save(path, data=b"ours"):
    with replacing(path) as file:
        file.write(data)


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_save_removes_what_killed_writers_left_and_nothing_else(tmp_path):
    bystanders = {"a.partial", ".notes.partial", ".0123456789ab.partial.txt"}
    for name in bystanders:
        (tmp_path / name).touch()
    with paused(WRITE, tmp_path) as living:
        before = names(tmp_path)
        with paused(WRITE, tmp_path) as first, paused(WRITE, tmp_path) as second:
            first.kill()
            second.kill()
        assert len(list(tmp_path.glob(f".{'?' * 12}.partial"))) == 3
        save(tmp_path / "ours")
        assert names(tmp_path) == before | {"ours"}
    assert (living.returncode, (tmp_path / "theirs").read_bytes()) == (0, b"whole")
    assert names(tmp_path) == bystanders | {"ours", "theirs"}


def test_a_file_is_safe_between_its_closing_and_its_renaming(tmp_path, monkeypatch):
    def replace(source, target, replace=Path.replace):
        locking.remove_abandoned(tmp_path)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    save(tmp_path / "ours")
    assert names(tmp_path) == {"ours"}


def test_a_file_is_safe_as_soon_as_it_is_made(tmp_path, monkeypatch):
    def create(*arguments, create=locking._create):
        monkeypatch.undo()
        file = create(*arguments)
        locking.remove_abandoned(tmp_path)
        return file

    monkeypatch.setattr(locking, "_create", create)
    save(tmp_path / "ours")
    assert names(tmp_path) == {"ours"}


def test_a_file_is_replaced_although_it_is_being_read(tmp_path):
    save(path := tmp_path / "ours", b"old")
    with replacing(path) as file:
        file.write(b"new")
        (closing := Timer(0.2, path.open("rb").close)).start()
    closing.join()
    assert path.read_bytes() == b"new"


def test_threads_save_into_one_folder(tmp_path):
    def write(number):
        with partial_file(tmp_path / str(number)) as file:
            file.write(bytes([number]))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(100)))
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert written == {str(number): bytes([number]) for number in range(100)}


def test_a_folder_is_locked_until_its_holder_is_killed(tmp_path):
    with paused(HOLD_THE_FOLDER, tmp_path) as holder:
        with pytest.raises(BlockingIOError), locking.locked_folder(tmp_path):
            pass
        holder.kill()
    with locking.locked_folder(tmp_path):
        pass
    assert names(tmp_path) == set()
