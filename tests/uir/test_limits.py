"""Large programs run without recursion, and what is too large or out of reach is refused."""

import gc
import hashlib
import os
import socket

import pytest

from shapewright import uir
from shapewright.diagnostics import ShapewrightError

DEEP = 2500  # Python's stack holds 1,000 frames.
CELL = "%m = buffer 1 [1.0] dtype=f32 slot=0  %c = shrink %m 0 []  %0 = load %c\n"
STORE = "\n%s = store %c %out  %m1 = after %m %s"


def chain(step):
    return " ".join(f"%{n + 1} = {step.format(f'%{n}')}" for n in range(DEEP))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CELL + chain("add {} 1.0") + f" %out = %{DEEP}", DEEP + 1),
        (CELL + chain("mul {} -1.0") + f" %out = gradient %{DEEP} %0", 1),
        (
            CELL.replace("%0", "%x")
            + "%p = param 0 dtype=f32  %0 = add %p 1.0 "
            + chain("call {} %p")
            + f" %out = call %{DEEP} %x",
            2,
        ),
    ],
    ids=["ops", "gradient", "calls"],
)
def test_a_deep_chain(text, expected):
    program = uir.parse(text + STORE)
    for each in (program, uir.parse(uir.format_program(program))):
        assert uir.run(each, backend="interpreter").buffers[0] == expected
    assert uir.run(program).buffers[0] == expected
    assert "%out" in uir.simplify(program)
    assert "b0[0] =" in uir.render(program)


def doubling_calls(depth):
    lines = ["%p = param 0 dtype=i32  %f0 = add %p 1"]
    lines += [f"%a{n} = call %f{n} %p  %f{n + 1} = call %f{n} %a{n}" for n in range(depth)]
    return "\n".join([*lines, f"%r = call %f{depth} 0  %t = assert %r 0"])


def nested_loops(depth):
    lines = ["%m = buffer 1 dtype=i32 slot=0  %c = shrink %m 0 []  %v0 = 0"]
    lines += [f"%r{n} = range 1  %v{n + 1} = add %v{n} %r{n}" for n in range(depth)]
    lines += [f"%e0 = store %c %v{depth}", *(f"%e{n + 1} = end %e{n} %r{n}" for n in range(depth))]
    return "\n".join([*lines, f"%m1 = after %m %e{depth}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling_calls(60), "limit nodes"),
        ("%m = buffer 2000000000 dtype=f32 slot=0", "limit memory_bytes"),
        ("%x = expand 1 [2 2000000000]  %y = reduce %x op=add", "limit memory_bytes"),
        ("%x = expand 1 [2000000000 2000000000 2000000000]", "2^63"),
        ("%x = " + "[" * 100_000, "nest over 64"),
        (f"%x = expand 1 [{'1 ' * 65}]", "rank 65"),
        (nested_loops(65), "loops nest over 64"),
    ],
    ids=lambda text: text[:20],
)
def test_too_large_is_refused_before_it_runs(text, message):
    with pytest.raises(ShapewrightError) as caught:
        uir.parse(text)
    assert caught.value.code == "E_RESOURCE"
    assert message in caught.value.message
    assert gc.isenabled()


def test_the_deepest_loops_run():
    program = uir.parse(nested_loops(64).replace("%v0 = 0", "%v0 = 7"))
    assert [uir.run(program, backend=b).buffers[0] for b in ("interpreter", "native")] == [7, 7]


def test_a_limit_can_be_moved(tmp_path):
    (tmp_path / "a.uir").write_text("%a = 1\n")
    with pytest.raises(ShapewrightError, match="--max-source-bytes"):
        uir.parse_file(tmp_path / "a.uir", limits=uir.Limits(source_bytes=6))
    assert uir.parse_file(tmp_path / "a.uir", limits=uir.Limits(source_bytes=7)).bindings


@pytest.fixture
def folder(tmp_path):
    """A program's folder, with a file in it, one beside it, and links to both."""
    home = tmp_path / "program"
    home.mkdir()
    for place in (home / "inside", tmp_path / "outside", tmp_path / "program2"):
        place.write_bytes(b"\x07")
    links = {
        "near": "inside",
        "far": "../outside",
        "up": "..",
        "twin": "../program2",
        "self": "self",
    }
    for name, target in links.items():
        (home / name).symlink_to(target)
    os.mkfifo(home / "pipe")
    return home


def read(url, folder):
    digest = hashlib.sha256(b"\x07").hexdigest()
    return uir.parse(f"%m = buffer 1 dtype=i8 slot=0 url={url} sha256={digest}", folder=folder)


@pytest.mark.parametrize("url", ["inside", "near", "up/program/inside"])
def test_url_reads_below_the_folder(url, folder):
    assert read(url, folder).buffers[0].attrs["data"].tolist() == [7]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("far", "leads out"),
        ("up/outside", "leads out"),
        ("twin", "leads out"),
        ("../outside", "plain path"),
        ("/inside", "plain path"),
        ("https://example.invalid/inside", "plain path"),
        ("pipe", "not a regular file"),
        ("self", "cannot read"),
        ("absent", "cannot read"),
    ],
)
def test_url_reads_nothing_else(url, message, folder, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    with pytest.raises(ShapewrightError, match=message):
        read(url, folder)


def test_a_text_without_a_folder_reads_no_file(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ShapewrightError, match="no folder"):
        read("inside", None)


def test_a_null_character_names_no_file():
    with pytest.raises(ShapewrightError, match="null character"):
        uir.parse_file("a\0.uir")
