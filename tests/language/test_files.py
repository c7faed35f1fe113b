"""Config files, their sidecars and their imports."""

import json

import numpy as np
import pytest

import shapewright as sw
from shapewright.language import check_file

CLEAN = "for _ in range(2):\n    linear(4)  # café\n    relu()\n"
SHAPE = {"input_shape": ("B", 4)}
BLOCKS = (
    "WIDTH = 3\ndef act():\n  relu()\ndef block(h, w=WIDTH):\n  linear(h, w * WIDTH)\n  act()\n"
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="net.hndl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def refusal(path, **contract):
    with pytest.raises(sw.ShapewrightError) as caught:
        sw.resolve_file(path, **contract)
    return caught.value


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("    ", "\t"),
        "# Not indented.\n" + "".join(f"    {line}\n" for line in CLEAN.splitlines()),
        CLEAN.rstrip(),
    ],
)
def test_these_are_not_mistakes(write, content):
    expected = sw.resolve(CLEAN, **SHAPE).semantic_digest
    assert sw.resolve_file(write(content), **SHAPE).semantic_digest == expected


def test_numpy_integers_and_lists_are_not_mistakes():
    clean = sw.resolve("pad((1, 2))\nfor w in (3,):\n  linear(w)", input_shape=("B", 4))
    loose = sw.resolve("pad([1, 2])\nfor w in [3]:\n  linear(w)", input_shape=["B", np.int64(4)])
    assert loose.semantic_digest == clean.semantic_digest


def test_which_shape_wins(write):
    def sidecar(width, name):
        return write(json.dumps({"input_shape": ["B", width], "note": "ignored"}), name)

    sidecar(1, "net.json")
    assert sw.resolve_file(write("relu()")).input_shape == ("B", 1)
    path = write("input([B, 2])\nrelu()")
    assert sw.resolve_file(path).input_shape == ("B", 2)
    other = sidecar(3, "other.json")
    assert sw.resolve_file(path, sidecar=other).input_shape == ("B", 3)
    assert sw.resolve_file(path, sidecar=other, input_shape=("B", 4)).input_shape == ("B", 4)


def test_a_sidecar_gives_its_dtypes_when_the_caller_gives_both_shapes(write):
    write('{"input_dtype": "int64", "dtype": "float16"}', "net.json")
    plan = sw.resolve_file(write("embedding(9, 2)"), output_shape=("B", 4, 2), **SHAPE)
    assert (plan.inputs["x"].dtype, plan.dtype) == ("int64", "float16")


@pytest.mark.parametrize("content", ["{", "[]", '{"input_shape": "B,4"}', b"\xe9", "[" * 99_999])
def test_a_bad_sidecar_is_named(write, content):
    write(content, "net.json")
    error = refusal(write("relu()"))
    assert error.code == "E_SCHEMA"
    assert "net.json" in str(error)


def test_missing_files(write, tmp_path):
    assert refusal(tmp_path / "absent.hndl").code == "E_FILE"
    assert refusal(tmp_path).code == "E_FILE"
    assert refusal(write("relu()"), sidecar=tmp_path / "absent.json").code == "E_FILE"
    assert "resolve" in refusal("relu()\nlinear(3)").fix


def test_names_that_are_too_long(write, tmp_path):
    assert refusal(tmp_path / ("n" * 300)).code == "E_FILE"
    assert "resolve" in refusal(f"# {'層' * 200}\nrelu()").fix
    no_room_for_a_sidecar = write("relu()", "n" * 253)
    assert sw.resolve_file(no_room_for_a_sidecar, **SHAPE).output_shape == ("B", 4)


def test_imported_macros_see_their_own_file(write):
    write(BLOCKS, "parts/blocks.hndl")
    path = write(
        "from parts.blocks import block as unit, WIDTH as THEIRS\n"
        "WIDTH = 100\ndef act():\n  linear(1)\nunit(unit(x), THEIRS + 1)"
    )
    plan = sw.resolve_file(path, **SHAPE)
    assert [node.id for node in plan.nodes][:2] == ["block_1_n0", "block_1_act_0_n1"]
    assert [node.output_shapes["out"][1] for node in plan.nodes] == [9, 9, 12, 12]


def test_importing_a_whole_network_builds_none_of_it(write):
    write(f"input(image=[B, 9])\n{BLOCKS}h = block(image)\nh: [B, 9] = h + h\nblock(h)", "big.hndl")
    plan = sw.resolve_file(write("from big import block\nblock(x)"), **SHAPE)
    assert [node.id for node in plan.nodes] == ["block_0_n0", "block_0_act_0_n1"]
    assert refusal(write("from big import h"), **SHAPE).code == "E_NAME"


def test_text_imports_from_a_given_directory(write):
    folder = write(BLOCKS, "blocks.hndl").parent
    plan = sw.resolve("from blocks import WIDTH\nlinear(WIDTH)", directory=folder, **SHAPE)
    assert plan.output_shape == ("B", 3)


def test_import_cycles_are_reported(write):
    write("from b import B\nA = 1", "a.hndl")
    write("from a import A\nB = 1", "b.hndl")
    error = refusal(write("from a import A\nlinear(A)"), **SHAPE)
    assert [fault.message for fault in error.errors] == [
        "these files import each other: a.hndl -> b.hndl -> a.hndl"
    ]


def test_imports_stay_inside_the_folder(write):
    outside = write(BLOCKS, "blocks.hndl")
    above = write("from ..blocks import WIDTH", "inner/net.hndl")
    assert "outside" in refusal(above, **SHAPE).message
    (above.parent / "link.hndl").symlink_to(outside)
    assert "outside" in refusal(write("from link import WIDTH", "inner/net.hndl"), **SHAPE).message


def test_a_fault_in_an_imported_macro_shows_both_files(write):
    write(BLOCKS, "blocks.hndl")
    text = str(refusal(write("from blocks import block\nblock(x, 0)"), **SHAPE))
    assert "blocks.hndl:5:3" in text
    assert "net.hndl:2:1" in text


def test_a_library_is_checked_without_shapes(write):
    assert check_file(write(BLOCKS)) is None
    assert check_file(write("relu()"), **SHAPE).output_shape == ("B", 4)
    with pytest.raises(sw.ShapewrightError, match="unknown operator"):
        check_file(write(BLOCKS.replace("relu", "rleu")))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('{"input_shape": ["B", 4],\n}', "delete the comma"),
        ('// Shapes.\n{"input_shape": ["B", 4]}', "no comments"),
        ('{"input_shape": [B, 4]}', "double quotes"),
        ("{'input_shape': ('B', 4)}", "double quotes"),
        ("", "input_shape"),
    ],
)
def test_a_sidecar_that_is_not_json_gets_advice(write, text, advice):
    write(text, "net.json")
    with pytest.raises(sw.ShapewrightError, match="E_SCHEMA") as caught:
        sw.resolve_file(write("relu()"))
    assert advice in caught.value.fix


@pytest.mark.parametrize(
    ("source", "stated", "dtypes"),
    [
        ("input([B, 4])\nembedding(9, 2)", "int64", ["int64"]),
        ("input(int32[B, 4])\ncast('float32')", "int64", ["int32"]),
        ("input(a=int64[B, 4], b=[B, 4, 2])\nembedding(9) + b", "int64", ["int64", "float32"]),
        (
            "input(a=int64[B, 4], b=[B, 4])\ncast(a, 'float32') + cast(b, 'float32')",
            {"a": "int32", "b": "int32"},
            ["int64", "int32"],
        ),
    ],
)
def test_a_sidecar_gives_the_dtypes_that_the_config_leaves_out(write, source, stated, dtypes):
    write(json.dumps({"input_dtype": stated}), "net.json")
    assert [each.dtype for each in sw.resolve_file(write(source)).inputs.values()] == dtypes
