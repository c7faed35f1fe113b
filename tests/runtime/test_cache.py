"""The disk cache only ever saves time."""

import errno
import os
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from support.processes import output_of, start

import shapewright as sw
from shapewright.runtime import Image, cache, cached_image, host, host_target, machine
from shapewright.runtime.pool import driver

on_posix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs owners and modes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    driver(), host_target()  # They have entries too, which should not be counted.
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "images"


def is_built(key="key"):
    """Whether asking for the image has to build it. Either way it must be the right one."""
    image, builds = Image(key.encode() * 1000, *[()] * (len(Image.__slots__) - 1)), []
    assert cached_image(key, lambda: builds.append(key) or image) == image
    return bool(builds)


def test_an_image_is_built_once():
    assert [is_built(key) for key in "abab"] == [True, True, False, False]


def test_it_can_be_switched_off(monkeypatch, tmp_path):
    monkeypatch.setenv("SHAPEWRIGHT_CACHE", "off")
    monkeypatch.chdir(tmp_path)
    assert is_built() and is_built()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:500] + b"?" + data[501:],
    ],
)
def test_a_damaged_entry_is_replaced(damage, folder):
    is_built()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert is_built() and not is_built()


def test_an_entry_under_another_name_is_not_taken(folder):
    is_built("a"), is_built("b")
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert is_built("a") + is_built("b") == 1


def test_a_file_or_a_folder_in_the_way(folder):
    folder.parent.write_text("in the way")
    assert is_built() and is_built()
    folder.parent.unlink()
    is_built()
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert is_built()
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("fault", [errno.EROFS, errno.ENOSPC])
@pytest.mark.parametrize("step", ["os.open", "pathlib.Path.replace"])
def test_a_disk_that_takes_no_more(fault, step, folder, monkeypatch):
    def fail(*_, **__):
        raise OSError(fault, os.strerror(fault))

    is_built("old")
    monkeypatch.setattr(step, fail)
    monkeypatch.setattr(os, "utime", fail)
    assert not is_built("old") and is_built("new")
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_entry_goes_first(folder, monkeypatch):
    is_built("a"), is_built("b")
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2 * entry.stat().st_size)
    is_built("a"), is_built("c")
    assert [is_built(key) for key in "acb"] == [False, False, True]


def test_an_entry_too_large_to_keep_pushes_out_no_other(folder, monkeypatch):
    is_built("a")
    (entry,) = folder.iterdir()
    os.utime(entry, (0, 0))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 3 * entry.stat().st_size)
    (large := entry.with_stem("large")).write_bytes(bytes(cache.MAX_CACHE_BYTES + 1))
    is_built("b")
    assert not large.exists() and not is_built("a")


@pytest.mark.parametrize("identity", ["host_identity", "_source_digest"])
def test_another_cpu_or_compiler_has_its_own_entries(identity, monkeypatch):
    is_built()
    with monkeypatch.context() as other:
        other.setattr(cache, identity, lambda: "another")
        assert is_built()
    assert not is_built()


@pytest.mark.skipif(sys.platform != "linux", reason="others ask LLVM")
def test_a_cpu_is_known_by_its_model_and_features_and_not_by_its_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_CPU_INFO", tmp_path / "cpuinfo")

    def identity(text):
        (tmp_path / "cpuinfo").write_text(text)
        return host.host_identity.__wrapped__()

    cpu = "model\t: {}\ncpu MHz\t: {}\nflags\t: {}\n\nprocessor\t: 1\n".format
    assert identity(cpu(7, 800, "avx")) == identity(cpu(7, 2600, "avx"))
    assert identity(cpu(7, 800, "avx")) != identity(cpu(8, 800, "avx"))
    assert identity(cpu(7, 800, "avx")) != identity(cpu(7, 800, "avx avx_vnni"))
    assert identity("model\t: 7\n").endswith(machine.cpu_description())


@on_posix
def test_only_its_user_can_read_or_write_it(folder):
    mask = os.umask(0)
    try:
        is_built()
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]


@on_posix
def test_code_that_another_user_could_have_written_is_not_run(folder, monkeypatch):
    is_built()
    for path in folder, *folder.iterdir():
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWGRP)
        assert is_built()
        path.chmod(mode)
    assert not is_built()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert is_built()


def test_two_processes_fill_one_cache(folder):
    code = """
    from shapewright.runtime import cache, cached_image, host, host_target, machine
    cache.MAX_CACHE_BYTES = 200_000  # So that each also evicts what the other is reading.
    for number in range(200):
        code = bytes([number % 30]) * 10_000
        assert cached_image(str(number % 30), lambda: code) == code
    print(sw.compile(plan, seed=0)(x).sum())
    """
    first, second = map(output_of, [start(code), start(code)])
    assert first == second
    assert not list(folder.glob("*partial*"))


def test_models_share_an_entry_only_if_they_share_their_code(folder):
    x = np.ones((1, 2), np.float32)

    def result(source, **options):
        return sw.compile(sw.resolve(source, input_shape=("B", 2)), **options)(x).tolist()

    assert result("scale(2.0)") == result("scale(2.0)") == [[2, 2]]
    assert len(list(folder.iterdir())) == 1
    assert result("scale(3.0)") == result("scale(3.0)", numerics="exact") == [[3, 3]]
    assert len(list(folder.iterdir())) == 3
    assert result("linear(2)", seed=0) != result("linear(2)", seed=1)


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SHAPEWRIGHT_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    is_built()
    assert len(list((tmp_path / ".cache/shapewright/images").iterdir())) == 1
