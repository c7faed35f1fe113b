"""The `draw` command."""

import pytest

import shapewright as sw
from shapewright.cli import main
from shapewright.cli.networks import name_of

SOURCE = "input([B, T, 4])\nx + linear()\n"


@pytest.fixture
def draw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.hndl").write_text(SOURCE)

    def run(*words):
        with pytest.raises(SystemExit) as caught:
            main(["draw", "net.hndl", *words])
        return caught.value.code

    return run


def test_the_suffix_chooses_the_format(draw, tmp_path, capsys):
    plan = sw.resolve(SOURCE)
    assert (draw(), draw("-o", "a.svg", "--size", "T=7"), draw("-o", "a.HTML")) == (0, 0, 0)
    assert capsys.readouterr().out == plan.to_svg(title="net")
    assert (tmp_path / "a.svg").read_text("utf-8") == plan.to_svg(title="net", sizes={"T": 7})
    assert (tmp_path / "a.HTML").read_text("utf-8") == plan.to_html(title="net")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["-o", "net.hndl"], 2, ".svg or .html"),
        (["-o", "missing/a.svg"], 1, "E_FILE"),
        (["-o", "a.svg", "--size", "S=3"], 1, "no symbol S"),
    ],
)
def test_refusals_write_nothing(draw, tmp_path, capsys, words, status, said):
    assert draw(*words) == status
    assert said in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [SOURCE]


@pytest.mark.parametrize(
    ("net", "name"),
    [
        ("nets/small.v2.hndl", "small.v2"),
        ("zoo:llama(rope_theta=0.5)", "llama"),
        ("hf://Qwen/Qwen2.5-0.5B-Instruct", "Qwen2.5-0.5B-Instruct"),
        ("hf://owner/repo/tiny.gguf", "tiny"),
    ],
)
def test_the_name_of_a_network(net, name):
    assert name_of(net) == name
