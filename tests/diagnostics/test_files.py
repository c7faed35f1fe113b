import pytest

from shapewright.diagnostics import ShapewrightError, decode_source, read_source

TEXT = "relu()  # café\nlinear()\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(encoding, ending):
    assert decode_source(TEXT.replace("\n", ending).encode(encoding), "a").text == TEXT


@pytest.mark.parametrize("data", [b"caf\xe9 = relu()", b'relu(name="#\xe9")', b"\xff\xfea"])
def test_bad_bytes_outside_comments(data):
    with pytest.raises(ShapewrightError, match="E_SYNTAX"):
        decode_source(data, "a")


def test_unreadable_and_oversized_files(tmp_path):
    with pytest.raises(ShapewrightError, match=r"E_FILE.*No such file"):
        read_source(tmp_path / "missing")
    (tmp_path / "big").write_text("12345")
    with pytest.raises(ShapewrightError, match="E_RESOURCE"):
        read_source(tmp_path / "big", max_bytes=4)
