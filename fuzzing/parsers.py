"""Whatever a file holds, reading it gives a result or a coded error that can be printed."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import hypothesis
import numpy as np
from hypothesis import strategies as st
from support.uir_cases import VALID_CASES

import shapewright as sw
from fuzzing.documents import damaged_bytes, damaged_json, damaged_text
from shapewright import uir
from shapewright.plan.serialization.saving import artifact_digest_of, semantic_digest_of
from shapewright.weights import load_state, read_checkpoint
from shapewright.weights.files import PLAN_KEY
from shapewright.weights.saved import save_model

_CONFIGS = [
    "input([B, 2, H, 6])\noutput([B, 3])\nh = conv(4, kernel_size=3, padding=...)\n"
    'h: [B, 4, H, 6] = batch_norm(h, name="n", trainable=False)\nglobal_avg_pool()\nlinear()',
    "input(ids=int64[B, T], m=bool[B, T])\noutput(y=..., z=[B, 4])\ndef f(h, w=4):\n"
    "    return h + attention(h, w // 2, mask=m)\ng = shared(f)\n"
    'h = embedding(ids, 5, 4, name="e")\n'
    'for i in range(2):\n    h = g(h)\nz = h[:, -1]\ny = linear(h, 5, tie={"weight": "e.weight"})',
    "input([B, 2, L])\nreshape(2, -1, 2)\na, b = chunk(2)\n"
    'linear(flatten(a * b)[:, :1], 2, init={"bias": normal()})',
]
_RULES = "#map [m.]h.{i}.* -> a{i}.*, b{i}.* (transpose)  # Both.\n#map junk.* -> _"
_MAPPED = "input([B, 2])\nlinear(2, name='a0')\nlinear(2, name='b0')"
_TENSORS = {"m.h.0.weight": np.ones((2, 4), "f4"), "h.0.bias": np.ones(4), "junk.x": np.ones(())}
# Small enough that whatever is accepted is also quick.
_LIMITS = {"max_nodes": 300, "max_steps": 20_000, "max_state_bytes": 2**20}


class Case(NamedTuple):
    """A run of Hypothesis, which does its own shrinking."""

    reader: str
    seed: int
    examples: int = 200


def generate(seed: int) -> Case:
    return Case(list(READERS)[seed % len(READERS)], seed)


def simpler(case: Case) -> Iterator[Case]:
    yield from ()


def check(case: Case) -> None:
    read, inputs = READERS[case.reader]

    @hypothesis.seed(case.seed)
    @hypothesis.settings(
        max_examples=case.examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(inputs())
    def read_or_refuse(given: Any) -> None:
        try:
            read(given, Path(folder))
        except sw.ShapewrightError as error:
            assert error.code != "E_INTERNAL" and str(error).startswith(error.code)

    with tempfile.TemporaryDirectory() as folder:
        read_or_refuse()


def _use(plan: sw.Plan) -> None:
    """What is accepted must also be sound."""
    assert str(plan) and plan.describe() and plan.to_json() and plan.lower().outputs


def _config(text: str, folder: Path) -> None:
    _use(sw.resolve(text, limits=_LIMITS))


def _config_file(data: bytes, folder: Path) -> None:
    (folder / "net.hndl").write_bytes(data)
    _use(sw.resolve_file(folder / "net.hndl", limits=_LIMITS))


def _sidecar(document: Any, folder: Path) -> None:
    (folder / "net.hndl").write_text("relu()")
    (folder / "net.json").write_text(json.dumps(document))
    _use(sw.resolve_file(folder / "net.hndl"))


def _program(text: str, folder: Path) -> None:
    uir.format_program(uir.parse(text, limits=uir.Limits(memory_bytes=2**20, nodes=10_000)))


def _plan(document: Any, folder: Path) -> None:
    _use(sw.Plan.from_json(_signed(document), limits=_LIMITS))


def _signed(document: Any) -> str:
    """Anyone can compute the digests, so the reader must not rely on them."""
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        document["semantic_digest"] = semantic_digest_of(document)
    document["artifact_digest"] = artifact_digest_of(document)
    return json.dumps(document)


def _saved_model(header: Any, folder: Path) -> None:
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        header["__metadata__"][PLAN_KEY] = _signed(header["__metadata__"][PLAN_KEY])
    text = json.dumps(header).encode()
    path = folder / "model.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + _saved_parts()[1])
    assert sw.load(path, threads=1, limits=_LIMITS).state_dict()


def _checkpoint(data: bytes, folder: Path) -> None:
    (folder / "weights.bin").write_bytes(data)
    load_state(sw.resolve(_MAPPED), read_checkpoint(folder / "weights.bin"))


def _shard_index(document: Any, folder: Path) -> None:
    (folder / "part.safetensors").write_bytes(_saved_file())
    (folder / "model.safetensors.index.json").write_text(json.dumps(document))
    read_checkpoint(folder)


def _mapping(text: str, folder: Path) -> None:
    load_state(sw.resolve(_MAPPED), _TENSORS, rules=text)


def _onnx(data: bytes, folder: Path) -> None:
    """Printing a model traces it, and making it one module checks the result. Neither compiles."""
    (folder / "net.onnx").write_bytes(data)
    model = sw.load(folder / "net.onnx")
    assert str(model) and model.module.program.outputs


def _onnx_fields(document: Any, folder: Path) -> None:
    from google.protobuf import json_format
    from onnx import ModelProto

    try:
        model = json_format.ParseDict(document, ModelProto())
    except Exception:  # Protobuf's own parser has refused, so there is no file.
        return
    _onnx(model.SerializeToString(), folder)


@functools.cache
def _onnx_models() -> list[Any]:
    from onnx.helper import make_node
    from support.onnx_nodes import graph_of, model_of, port

    from shapewright.onnx import to_model

    steps = [port("i", "i8", []), port("go", "?", []), port("h", "f4", None)]
    body = [make_node("Identity", ["go"], ["on"]), make_node("Add", ["h", "x"], ["next"])]
    nodes = [
        make_node("Shape", ["x"], ["shape"], start=1),
        make_node("Loop", ["two", "", "x"], ["a"], body=graph_of(body, steps, ["on", "next"])),
        make_node("Pad", ["a", "pads"], ["b"], mode="reflect"),
        make_node("Split", ["b"], ["c", "d"], axis=1, num_outputs=2),
        make_node("Gather", ["c", "pads"], ["e"], axis=-1),
        make_node("Expand", ["two", "shape"], ["f"]),
    ]
    constants = {"two": 2, "pads": [0, 1, 0, 1]}
    plan = sw.resolve(_CONFIGS[0])
    return [
        model_of(nodes, [port("x", "f4", ["B", 4])], ["d", "e", "f"], constants),
        to_model(plan, load_state(plan, seed=0)),
    ]


def _onnx_documents() -> list[Any]:
    from google.protobuf import json_format

    return [json_format.MessageToDict(each) for each in _onnx_models()]


@functools.cache
def _saved_file() -> bytes:
    plan = sw.resolve(_MAPPED)
    with tempfile.TemporaryDirectory() as folder:
        save_model(
            path := Path(folder, "m.safetensors"), plan, load_state(plan, seed=0), {"a": "b"}
        )
        return path.read_bytes()


def _saved_parts() -> tuple[Any, bytes]:
    """The header, with the plan in it parsed too, and the tensors' bytes."""
    data = _saved_file()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"][PLAN_KEY] = json.loads(header["__metadata__"][PLAN_KEY])
    return header, data[end:]


def _checkpoints() -> list[bytes]:
    state, files = load_state(sw.resolve(_MAPPED), seed=0), [_saved_file()]
    for save in np.savez, np.savez_compressed:
        save(archive := io.BytesIO(), **state)
        files.append(archive.getvalue())
    return files


_SIDECARS = [
    {"input_shape": ["B", 4], "output_shape": ["B", "?"], "dtype": "float32"},
    {"input_shape": {"x": ["B", "T", 4]}, "input_dtype": {"x": "float32"}},
]
_INDEX = {"metadata": {}, "weight_map": {"a": "part.safetensors", "b": "part.safetensors"}}
_PROGRAMS = [case["source"] for case in VALID_CASES if len(case["source"]) < 1500]

READERS: dict[str, tuple[Callable[[Any, Path], None], Callable[[], st.SearchStrategy[Any]]]] = {
    "config": (_config, lambda: damaged_text(_CONFIGS)),
    "config file": (
        _config_file,
        lambda: damaged_bytes([_CONFIGS[0].encode(code) for code in ("utf-8-sig", "utf-16")]),
    ),
    "sidecar": (_sidecar, lambda: damaged_json(_SIDECARS)),
    "program": (_program, lambda: damaged_text(_PROGRAMS)),
    "extended program": (
        _program,
        lambda: damaged_text([uir.format_program(sw.resolve(each).lower()) for each in _CONFIGS]),
    ),
    "plan": (_plan, lambda: damaged_json([json.loads(sw.resolve(c).to_json()) for c in _CONFIGS])),
    "saved model": (_saved_model, lambda: damaged_json([_saved_parts()[0]])),
    "checkpoint": (_checkpoint, lambda: damaged_bytes(_checkpoints())),
    "shard index": (_shard_index, lambda: damaged_json([_INDEX])),
    "mapping": (_mapping, lambda: damaged_text([_RULES])),
    "onnx": (_onnx, lambda: damaged_bytes([each.SerializeToString() for each in _onnx_models()])),
    "onnx fields": (_onnx_fields, lambda: damaged_json(_onnx_documents())),
}
