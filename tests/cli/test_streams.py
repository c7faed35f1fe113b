"""The standard streams are UTF-8, whatever Python would have chosen."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from safetensors.numpy import save_file
from support.cli import run
from tokenizers import Tokenizer, models

import shapewright as sw
from shapewright.weights import load_state

SOURCE = "input(ids=int64[B, T])\nembedding(ids, 64, 8)\ngru(8)\nlinear(64)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def piped(*words, encoding="cp1252", given=b""):
    done = subprocess.run(
        [sys.executable, "-m", "shapewright", *words],
        input=given,
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": encoding},
    )
    return done.returncode, *(
        stream.decode().replace(os.linesep, "\n") for stream in (done.stdout, done.stderr)
    )


@pytest.mark.parametrize("encoding", ["cp1252", "ascii:surrogateescape", "utf-16"])
def test_a_drawing_is_well_formed(encoding):
    words = "draw", "zoo:lenet", "--title", "café 猫"
    outcome = piped(*words, encoding=encoding)
    assert outcome == run(*words)
    assert "café 猫" in "".join(ElementTree.fromstring(outcome[1]).itertext())


def test_an_error_quotes_its_line(tmp_path):
    (tmp_path / "net.hndl").write_text("input([B, 3])\nrelu(猫)", "utf-8")
    outcome = piped("check", "net.hndl")
    assert outcome == run("check", "net.hndl")
    assert "relu(猫)" in outcome[2]


def test_a_piped_prompt_is_the_same_as_an_argument(tmp_path):
    (tmp_path / "net.hndl").write_text(SOURCE)
    save_file(load_state(sw.resolve(SOURCE), seed=0), "model.safetensors")
    letters = ["\ufeff", *"caféÃ©", *map(chr, range(0x4E00, 0x4E39))]
    Tokenizer(models.BPE({each: n for n, each in enumerate(letters)}, [])).save("tokenizer.json")
    words = "generate", "net.hndl", "--weights", ".", "-n", "8"
    expected = run(*words, "café")
    assert expected.status == 0 and not expected.out.isascii()
    for encoding in "utf-8", "utf-8-sig":
        status, out, err = piped(*words, "-", "--stats", given="café".encode(encoding))
        assert (status, out) == expected[:2] and err.startswith("4 tokens in the prompt")
    status, _, err = piped(*words, "-", given="café".encode("cp1252"))
    assert status == 1 and "not valid UTF-8" in err
