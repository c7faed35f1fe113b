import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support.cli import run
from support.onnx_nodes import model_of, node_model, port
from support.training_runs import succeed

WEIGHT = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
X = np.ones((2, 3), np.float32)


@pytest.fixture(params=["net.onnx", "net.safetensors"])
def net(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [make_node("MatMul", ["x.1", "w"], ["h"], "dense"), make_node("Relu", ["h"], ["y"])]
    onnx.save(model_of(nodes, [port("x.1", "f4", ["B", 3])], ["y"], {"w": WEIGHT}), "net.onnx")
    np.save("x.npy", X)
    assert run("export", "net.onnx", "-o", "net.safetensors")[0] == 0
    return request.param


def printed(*arguments):
    return succeed(*arguments).out


def test_run(net):
    printed("run", net, "x.1=x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X @ WEIGHT, 0))
    assert "y: float32[2, 4]" in printed("run", net, "x.npy")
    assert run("run", net, "x.npy", "--weights", "w.npz")[0] == 2


def test_bench(net):
    report = json.loads(printed("bench", net, "--seconds", "0", "--size", "B=5", "--json"))
    assert report["inputs"] == {"x.1": [5, 3]}
    if net.endswith(".onnx"):
        sources = {each["source"] for each in report["kernels"]}
        assert sources and sources <= {"MatMul 'dense'", "Relu 'y'"}


def test_lower_and_export(net):
    assert "matmul" in printed("lower", net)
    assert printed("lower", net, "--stage", "kernels")
    assert "net.c" in printed("export", net, "-o", "net.c", "--size", "B=2")
    assert "E_ARGUMENT" in run("export", net, "-o", "net.c", "--size", "T=2")[2]


@pytest.mark.parametrize("sizes", [[], ["--size", "B=1"], ["--size", "B=3"]])
def test_lower_when_the_trace_depends_on_the_batch(sizes, tmp_path):
    nodes = [make_node("Squeeze", ["x"], ["h"]), make_node("Relu", ["h"], ["y"])]
    onnx.save(model_of(nodes, [port("x", "f4", ["B", 1, 4])], ["y"]), tmp_path / "net.onnx")
    assert printed("lower", str(tmp_path / "net.onnx"), "--stage", "kernels", *sizes)


def test_inspect(net):
    expected = "MatMul 'dense'  float32[B, 4]" if net.endswith(".onnx") else "matmul"
    assert expected in printed("inspect", net)


def test_inspect_stops_where_sizes_depend_on_data(tmp_path):
    onnx.save(node_model("NonZero", X)[0], tmp_path / "net.onnx")
    assert "NonZero 'y0' does depends on data" in printed("inspect", str(tmp_path / "net.onnx"))


@pytest.mark.parametrize("command", ["check", "draw"])
@pytest.mark.parametrize("name", ["net.onnx", "net.pt2"])
def test_a_foreign_file_is_not_read_as_a_definition(tmp_path, command, name):
    (tmp_path / name).write_bytes(b"PK\xff")
    assert "needs a network in the language" in run(command, tmp_path / name).err
