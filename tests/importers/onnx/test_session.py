import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support.onnx_nodes import (
    Constant,
    assert_model_agrees,
    model_of,
    node_model,
    peer_session,
    port,
    run_node,
)

import shapewright as sw
from shapewright.importers.runner import Runner
from shapewright.onnx import InferenceSession, SessionOptions, backend, session

F32 = np.float32
WEIGHT = np.random.default_rng(0).standard_normal((8, 64), F32)
X = np.random.default_rng(1).standard_normal((3, 8), F32)
WANTED = np.maximum(X @ WEIGHT, 0)


def layer(name="input.1", weight=WEIGHT):
    nodes = [make_node("MatMul", [name, "w"], ["h"], "dense"), make_node("Relu", ["h"], ["out"])]
    ports = [port(name, F32, ["batch", 8])], [port("out", F32, ["batch", 64])]
    return model_of(nodes, *ports, {"w": weight})


def assert_close(found, wanted=WANTED):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def refused(code, text=""):
    return pytest.raises(sw.ShapewrightError, match=f"{code}.*{text}")


@pytest.fixture
def path(tmp_path):
    onnx.save(layer(), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def save_external(path, weight=WEIGHT):
    (path.parent / "w.bin").unlink(missing_ok=True)
    onnx.save(layer(weight=weight), path, save_as_external_data=True, location="w.bin")


def test_a_session_describes_itself_as_onnx_runtime_does():
    model = layer()
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    ours, theirs = InferenceSession(model.SerializeToString()), peer_session(model)
    for method in "get_inputs", "get_outputs":
        assert getattr(ours, method)() == [
            (x.name, x.type, x.shape) for x in getattr(theirs, method)()
        ]
    for field, value in ours.get_modelmeta()._asdict().items():
        assert field == "version" or value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == theirs.get_providers()


def test_options_and_providers(path):
    import onnxruntime

    session._warn_of_providers.cache_clear()
    with pytest.warns(UserWarning, match="CPU") as caught:
        for options in onnxruntime.SessionOptions(), SessionOptions():
            options.intra_op_num_threads = options.inter_op_num_threads = 3
            made = InferenceSession(path, options, [("CUDAExecutionProvider", {})])
            assert made._network.compiler.settings.threads == 3
    assert len(caught) == 1


@pytest.mark.parametrize("package", ["onnxruntime", "shapewright.onnx"])
def test_a_program_needs_only_its_import_changed(package, path):
    ort = import_module(package)
    ort.set_default_logger_severity(2)
    options, per_run = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 3)
    per_run.add_run_config_entry("disable_synchronize_execution_providers", "0")
    assert (ort.get_device(), options.enable_mem_pattern, per_run.terminate) == ("CPU", True, False)
    made = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])
    assert_close(made.run(None, {"input.1": X}, run_options=per_run)[0])


def test_a_session_pickles_as_its_source_and_options(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    options = SessionOptions(1, "exact", {"batch": 3})
    sessions = [InferenceSession(x, options) for x in (path.name, memoryview(path.read_bytes()))]
    monkeypatch.chdir("..")
    for copy in pickle.loads(pickle.dumps(sessions)):
        compiler = copy._network.compiler
        assert (compiler.settings[1:], compiler.hints) == (("exact", 1), {"batch": 3})
        assert_close(copy.run(None, {"input.1": X})[0])


def test_one_compilation_serves_every_size_and_thread(path):
    model = sw.load(path, threads=1)
    with ThreadPoolExecutor(3) as pool:
        for rows, found in enumerate(pool.map(lambda n: model(X[:n]), range(4))):
            assert_close(found, WANTED[:rows])
    assert isinstance(model, sw.Model) and model.compilations == 1


def test_threads_that_wait_for_a_trace_use_it(monkeypatch):
    traced, trace, follow = [], Runner._trace, Runner._follow
    together = threading.Barrier(3, timeout=60)

    def missing_together(self, *arguments):
        if (found := follow(self, *arguments)) is None:
            together.wait()
        return found

    monkeypatch.setattr(Runner, "_follow", missing_together)
    monkeypatch.setattr(Runner, "_trace", lambda *given: traced.append(1) or trace(*given))
    monkeypatch.setattr("shapewright.importers.onnx.network.read_entry", lambda key: None)
    run = InferenceSession(layer().SerializeToString()).run
    with ThreadPoolExecutor(3) as pool:
        for (found,) in pool.map(lambda _: run(None, {"input.1": X}), range(3)):
            assert_close(found)
    assert len(traced) == 1


@pytest.mark.parametrize("unknown", [["?", "?"], [-1, -1], [0, 0], ["n", "n"], [None, None], None])
def test_every_way_of_writing_an_unknown_size_is_free(unknown, tmp_path):
    ports = [port(name, F32, unknown) for name in "ab"]
    onnx.save(model_of([make_node("MatMul", ["a", "b"], ["y"])], ports, ["y"]), tmp_path / "m.onnx")
    model = sw.load(tmp_path / "m.onnx")
    for rows, depth, columns in (3, 8, 5), (2, 2, 2), (1, 4, 9):
        a, b = X[:rows, :depth], WEIGHT[:depth, :columns]
        assert_close(model(a, b), a @ b)
    assert model.compilations == 1


def test_wrong_calls(path):
    run = InferenceSession(path).run
    with refused("E_ARGUMENT", "a list, not a str"):
        run("out", {"input.1": X})
    with refused("E_BINDING", "takes input.1, not x"):
        run(None, {"x": X})
    with refused("E_BINDING", "gives out, not h"):
        run(["h"], {"input.1": X})
    with refused("E_RUNTIME", r"must be \[batch, 8\], not \[8, 3\]"):
        run(None, {"input.1": X.T})
    with refused("E_RUNTIME", "float32, not float64"):
        run(None, {"input.1": X.astype(float)})


def test_repeated_calls_take_a_shortcut_and_are_still_checked(path):
    model, frozen = sw.load(path), X.copy()
    frozen.flags.writeable = False
    for rows in 3, 3, 3, 2, 3, 2, 2:
        assert_close(model(X[:rows]), WANTED[:rows])
        assert model.graph.typical_shapes() == {"input.1": (rows, 8)}
    assert list(model._calls) == [((2, 8),)]
    for x in frozen, np.asfortranarray(X), X, X:
        out = np.empty_like(WANTED)
        assert model(x, out=out) is out
        assert_close(out)
        assert_close(model({"input.1": x}))
    with refused("E_RUNTIME", "float32, not int32"):
        model(X.view(np.int32))
    with refused("E_RUNTIME", "out"):
        model(X, out=out[:2])


def test_a_warm_start_takes_the_shortcut_too(path, monkeypatch):
    sw.load(path)(X)
    model = sw.load(path)
    model(X)
    monkeypatch.setattr(model.graph, "run", None)
    assert_close(model(X))


def test_an_initializer_may_be_overridden():
    model = layer()
    model.graph.input.append(port("w", F32, [8, 64]))
    assert_model_agrees(model, {"input.1": X}, {"input.1": X, "w": -WEIGHT})


def test_results_are_the_callers_own():
    nodes = [make_node("Identity", [a], [b]) for a, b in ("xa", "xb", "kc")]
    model = model_of(nodes, [port("x", F32, [3, 8])], ["a", "b", "c"], {"k": WEIGHT})
    run, x = InferenceSession(model.SerializeToString()).run, X.copy()
    for _ in range(2):
        for found, wanted in zip(run(None, {"x": x}), (X, X, WEIGHT), strict=True):
            assert_close(found, wanted)
            found[...] = 0


def test_one_error_lists_every_unsupported_operator():
    nodes = [
        make_node("Frob", ["x"], ["a"], "first", domain="acme"),
        make_node("Frob", ["a"], ["b"], domain="acme"),
        make_node("StringConcat", ["b", "b"], ["y"], "joined"),
    ]
    listing = r"acme.Frob \(2 nodes, such as 'first'\), StringConcat \(1 node, such as 'joined'\)"
    with refused("E_UNSUPPORTED", listing):
        InferenceSession(model_of(nodes, [port("x", F32, [2])], ["y"]).SerializeToString())


def test_an_attribute_is_never_ignored():
    model, feeds = node_model("Relu", X, slope=0.5)
    with refused("E_UNSUPPORTED", "Relu 'y0'.*slope"):
        InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(
    "data", [b"", b"version https://git-lfs", layer().SerializeToString()[:900]]
)
def test_a_damaged_file(data):
    with refused("E_SCHEMA"):
        InferenceSession(data)


def test_a_cycle():
    nodes = [make_node("Add", ["x", "y"], ["h"]), make_node("Relu", ["h"], ["y"])]
    with refused("E_SCHEMA", "depends on itself"):
        backend.run_model(model_of(nodes, [port("x", F32, [3, 8])], ["y"]), X)


def test_external_data_is_read_again_when_it_changes(path):
    for sign in 1, -1:
        save_external(path, WEIGHT * sign)
        assert_close(sw.load(path)(X * sign))
    with refused("E_FILE", "given as bytes"):
        InferenceSession(path.read_bytes()).run(None, {"input.1": X})


@pytest.mark.skipif(sys.platform == "win32", reason="it keeps no time of the last change")
def test_external_data_that_changes_but_keeps_its_date(tmp_path):
    nodes, weight = [make_node("Mul", ["x", "w"], ["y"])], {"w": F32([0])}
    model, path = model_of(nodes, [port("x", F32, [1])], ["y"], weight), tmp_path / "net.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    for factor in 2, 3:
        (tmp_path / "w.bin").write_bytes(F32(factor).tobytes())
        os.utime(tmp_path / "w.bin", (0, 0))
        assert sw.load(path)(F32([1])) == factor


@pytest.mark.skipif(sys.platform == "win32", reason="its files have no holes")
def test_external_data_over_2_gib(tmp_path):
    rows, width, start = 2**19 + 8, 1024, 4096
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek(start + 4 * width * (rows - 1))
        file.write(np.arange(width, dtype=F32).tobytes())
    model = model_of([make_node("Gather", ["t", "i"], ["y"])], [port("i", np.int64, [2])], ["y"])
    table = model.graph.initializer.add(name="t", data_type=1, dims=[rows, width], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    table.external_data.add(key="offset", value=str(start))
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    for _ in "cold", "warm":
        found = sw.load(tmp_path / "net.onnx")(np.array([-1, 3]))
        np.testing.assert_array_equal(found, [np.arange(width), np.zeros(width)])


@pytest.mark.parametrize("least_mapped", [0, 2**30])
def test_a_file_may_be_overwritten_under_its_session(path, monkeypatch, least_mapped):
    monkeypatch.setattr("shapewright.importers.onnx.files.MIN_MAPPED_BYTES", least_mapped)
    model = sw.load(path)
    path.write_bytes(b"")
    assert_close(model(X))


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(path, how):
    save_external(path)
    inner, data = path.parent / "inner", path.parent / "w.bin"
    inner.mkdir()
    if how == "link":
        if sys.platform == "win32":
            pytest.skip("links need a privilege")
        (inner / "w.bin").symlink_to(data)
    model = onnx.load(path, load_external_data=False)
    location = {"relative": "../w.bin", "absolute": str(data), "link": "w.bin"}[how]
    model.graph.initializer[0].external_data[0].value = location
    (inner / "net.onnx").write_bytes(model.SerializeToString())
    with refused("E_FILE", "outside its folder"):
        sw.load(inner / "net.onnx")(X)


def test_a_warm_start_neither_parses_nor_compiles(path):
    np.save(path.parent / "x.npy", X)
    sw.load(path)(X)
    script = (
        "import sys, numpy as np, shapewright as sw\n"
        "np.save('y.npy', sw.load('net.onnx')(np.load('x.npy')[:2]))\n"
        "assert not {'onnx', 'shapewright.compiler', 'shapewright.ir.build'} & set(sys.modules)\n"
        "assert sys.platform != 'linux' or 'llvmlite.binding' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True, env=os.environ)
    assert_close(np.load(path.parent / "y.npy"), WANTED[:2])


@pytest.mark.parametrize("name", ["input.1", 'a"b */ #\n%c\\', "out", "размер"])
def test_a_model_saves_pickles_and_exports_whatever_its_names(name, tmp_path):
    proto = layer(name + "x" * (name == "out"))
    proto.graph.node[0].name = proto.graph.initializer[0].name = proto.graph.node[0].input[1] = (
        name + "w"
    )
    onnx.save(proto, tmp_path / "net.onnx")
    model, feeds = sw.load(tmp_path / "net.onnx"), {proto.graph.input[0].name: X}
    model.save(tmp_path / "net.safetensors")
    for each in model, pickle.loads(pickle.dumps(model)), sw.load(tmp_path / "net.safetensors"):
        assert_close(each(feeds))
    assert all(each.exists() for each in sw.export(model, tmp_path / "net.c"))
    assert [each.line for each in model.profile(feeds, repeats=1)] in ([1], [2])


def test_a_model_that_needs_data_is_not_saved(tmp_path):
    onnx.save(node_model("NonZero", X)[0], tmp_path / "net.onnx")
    with refused("E_UNSUPPORTED", "NonZero 'y0' does depends on data"):
        pickle.dumps(sw.load(tmp_path / "net.onnx"))


def test_the_back_end():
    assert backend.is_compatible(layer()) and not backend.supports_device("CUDA:0")
    assert_close(backend.prepare(layer()).run([X])["out"])
    assert_close(backend.run_node(make_node("Add", ["a", "b"], ["c"]), [X, X])[0], 2 * X)


def test_an_old_opset_is_read_only_where_nothing_has_changed():
    assert run_node("Not", X > 0, opset=1).tolist() == (X <= 0).tolist()
    with refused("E_UNSUPPORTED", "Add"):
        run_node("Add", X, X, opset=6)


def test_a_saved_trace_takes_the_last_call_and_refuses_what_it_would_get_wrong(tmp_path):
    proto, _ = node_model("Slice", X, Constant([0]), Constant([2]), free=True)
    onnx.save(proto, tmp_path / "net.onnx")
    model = sw.load(tmp_path / "net.onnx")
    model(X[:1]), model(X)
    copy = pickle.loads(pickle.dumps(model))
    assert_close(copy(WEIGHT), WEIGHT[:2])
    with refused("E_RUNTIME", "needs x0_0 >= 2"):
        copy(X[:1])
