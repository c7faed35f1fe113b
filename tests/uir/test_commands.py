import numpy as np
import pytest
from typer.testing import CliRunner

from shapewright import ShapewrightError, uir
from shapewright.cli import main
from shapewright.cli.uir import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `uir WORDS... a.uir` on a text."""
    monkeypatch.chdir(tmp_path)

    def invoke(text, *words):
        (tmp_path / "a.uir").write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(app, [*words, "a.uir"], catch_exceptions=False)

    return invoke


@pytest.mark.parametrize("name", ["run", "simplify", "render", "render-cuda"])
@pytest.mark.parametrize(
    "text", ["%out = add 1 1.0", b"%out = 1 # \xe9", "%out = 1".encode("utf-16")]
)
def test_an_invalid_program_exits_2(name, text, command):
    result = command(text, name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("invalid: ")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("%a = [1, 2, 3]", "separate with spaces, not commas"),
        ("%a = [[1.0,2.0,3.0],\n      [4.0,5.0,6.0],]", "separate with spaces, not commas"),
        ("%a = 1\n%b = add %a, %a", "separate with spaces, not commas"),
        ("%a\u00a0=\u00a0add 1\u00a02", "write an ordinary space"),
        ("%a \u202f= 1", "write an ordinary space"),
        ("%a = 1\n%b\u00a0= 2", "write an ordinary space"),
        ("%a = add 1\u200b 2", "delete it"),
        ("%a = add 1 \u22122", "write - instead"),
    ],
)
def test_the_fix_for_a_stray_character_mends_the_text(text, fix):
    with pytest.raises(ShapewrightError) as caught:
        uir.parse(text)
    assert caught.value.fix == fix
    uir.parse(caught.value.span.source.edited(caught.value.edits).text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("%a = 1,5", "for a fraction, write 1.5"),
        ("%a = add(1, 2)", "without brackets"),
        ("%a = 1;", "no semicolon"),
        ("// one\n%a = 1", "a comment begins with #"),
    ],
)
def test_the_habits_of_other_languages_are_named(text, advice, command):
    assert advice in command(text, "run").stderr


def test_a_program_without_buffers_says_why_it_prints_nothing(command):
    result = command("%a = add 1 2", "run")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "no buffers" in result.stderr


def sums(count):
    return "%0 = 1 " + " ".join(f"%{n + 1} = add %{n} 1" for n in range(count))


def doubling(depth):
    lines = ["%p = param [] slot=0 dtype=i32 addrspace=ALU  %f0 = mul %p 1"]
    lines += [f"%a{n} = call %f{n} %p  %f{n + 1} = call %f{n} %a{n}" for n in range(depth)]
    return "\n".join([*lines, f"%r = call %f{depth} 0  %t = assert %r 0"])


@pytest.mark.parametrize(
    ("text", "verdict", "in_first_week"),
    [
        ("%a = add 1 2  %t = assert %a 3", "MATCH", "MATCH"),
        ("%a = add 1 2  %t = assert %a 4", "MISMATCH", "MISMATCH"),
        ("%a = add 1 2", "REJECTED", "REJECTED"),
        ("%t = assert 1 1  %u = assert 2 2", "REJECTED", "REJECTED"),
        ("%a = add 1 2  %t = assert 1 1", "REJECTED", "REJECTED"),
        (
            "%x = add 1.0 2.0  %y = add %x %x  %g = gradient %y %x  %t = assert %g 2.0",
            "MATCH",
            "REJECTED",
        ),
        ("%a = neg 1  %t = assert %a -1", "MATCH", "REJECTED"),
        ("%t = assert [[1]] [[1]]", "MATCH", "REJECTED"),
        ("%v = [4 5] %t = assert %v [4 5]", "MATCH", "REJECTED"),
        ("%v = call [4 5] %e = index %v 1 %t = assert %e 5", "MATCH", "REJECTED"),
        ("%n = mul 2 3 %t = assert 6 %n", "MATCH", "REJECTED"),
        ("%p = param [] slot=0 dtype=i32 %r = call %p 9 %t = assert %r 9", "MATCH", "REJECTED"),
        ("%t = assert 1 1 #" + "." * 4096, "MATCH", "OVERBUDGET"),
        (sums(96) + " %t = assert %96 97", "MATCH", "MATCH"),
        (sums(97) + " %t = assert %97 98", "MATCH", "OVERBUDGET"),
        (sums(97) + " %t = assert %97 true", "REJECTED", "OVERBUDGET"),
        (f"%a = [{'1 ' * 298}]  %t = assert %a %a", "MATCH", "OVERBUDGET"),
        (doubling(20), "REJECTED", "OVERBUDGET"),
    ],
    ids=lambda text: text[:24],
)
def test_verdicts(text, verdict, in_first_week, command):
    for words, expected in (((), verdict), (("--week=1",), in_first_week)):
        result = command(text, "check", *words)
        assert (result.exit_code, result.stdout) == (0, f"{expected} a.uir\n")


def test_check_goes_on_past_a_missing_file(command):
    result = command("%t = assert 1 1", "check", "absent.uir")
    assert result.stdout == "REJECTED absent.uir\nMATCH a.uir\n"


@pytest.mark.parametrize("before", [[], ["uir"], ["--week=1"]])
def test_files_with_no_command_word_are_checked(before, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.uir").write_text("%t = assert 1 1")
    (tmp_path / "b.uir").write_text("%t = assert 1 2")
    with pytest.raises(SystemExit) as ended:
        main([*before, "a.uir", "b.uir"])
    assert not ended.value.code and capsys.readouterr().out == "MATCH a.uir\nMISMATCH b.uir\n"


def test_render_cuda_refuses_work_on_the_host(command):
    text = "%x = buffer 1 dtype=i32 slot=0  %s = store %x [1]  %done = after %x %s"
    result = command(text, "render-cuda")
    assert (result.exit_code, result.stdout) == (2, "") and result.stderr.startswith("invalid: ")


def test_simplify_needs_an_out(command):
    assert command("%out = add 1 2", "simplify").stdout == "%out = 3\n"
    assert "no %out" in command("%a = 1", "simplify").stderr


def test_an_extended_program_takes_and_saves_arrays(command):
    text = "#!uir extended\n%x = input [2] dtype=f32  %d = add %x %x  %y = output %d"
    np.savez("in.npz", x=np.float32([1, 2]))
    assert command(text, "run", "--arrays", "in.npz").stdout == "output 'y' f32[2]: 2.0 4.0\n"
    assert command(text, "run", "--arrays", "in.npz", "-o", "out.npz").exit_code == 0
    assert np.load("out.npz")["y"].tolist() == [2, 4]
    assert "no array was given for x" in command(text, "run").stderr


def test_arrays_of_a_dtype_that_numpy_lacks_are_refused(command, tmp_path):
    header = b'{"x":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}'
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"0")
    assert (
        "cannot read x.safetensors" in command("%a = 1", "run", "--arrays", "x.safetensors").stderr
    )
