"""`sw.export` and the `export` command."""

import runpy

import numpy as np
import pytest
import torch
from support.backends import assert_close
from support.cli import run
from support.onnx_runs import session_for

import shapewright as sw
from shapewright.data import Preparation
from shapewright.weights import load_into, read_checkpoint
from shapewright.weights.saved import PREPARATION_KEY, read_saved

TIED = """
input([B, 4])
linear(4, name="first")
batch_norm()
relu()
linear(4, tie={"weight": "first.weight"})
"""
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def model():
    return sw.compile(sw.resolve(TIED), seed=1, threads=1)


def outputs_of(path):
    if path.suffix == ".onnx":
        return session_for(path).run(None, {"x": X})[0]
    if path.suffix == ".py":
        return runpy.run_path(str(path))["load"]()(torch.from_numpy(X)).detach().numpy()
    return sw.load(path, threads=1)(X)


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx", ".py"])
def test_a_model_a_plan_and_a_module_export_alike_under_any_name(model, suffix, tmp_path):
    module = load_into(sw.torch.build(model.plan), model.state_dict())
    sources = [(model, {}), (model.plan, {"seed": 1}), (module, {})]
    for number, (network, options) in enumerate(sources):
        paths = sw.export(network, tmp_path / f'{number}"""); exit(1) #\n{suffix}', **options)
        assert_close(outputs_of(paths[0]), model(X))


def test_plain_pytorch_imports_nothing_of_ours_and_stores_a_tie_once(model, tmp_path):
    source, weights = sw.export(model, tmp_path / "net.py")
    imports = [line.split()[1] for line in source.read_text().splitlines() if "import " in line]
    assert {name.split(".")[0] for name in imports} <= {"torch", "safetensors", "pathlib", "math"}
    assert len(read_checkpoint(weights)) == len(model.plan.state) - 1


def test_the_command_exports_a_saved_model_beside_itself_and_keeps_its_metadata(model, tmp_path):
    saved = tmp_path / "net.safetensors"
    model.save(saved, {"classes": "a b c d"})
    for name, count in ("net.py", 2), ("net.c", 3), ("net.onnx", 1), ("net.safetensors", 1):
        status, out, err = run("export", saved, "-o", tmp_path / name)
        assert (status, len(out.splitlines()), err) == (0, count, "")
    assert read_saved(saved).metadata == {"classes": "a b c d"}
    assert session_for(tmp_path / "net.onnx").get_modelmeta().custom_metadata_map["classes"]
    assert_close(outputs_of(saved), model(X))


def test_the_command_warns_of_random_weights_and_fixes_a_size(tmp_path):
    status, _, err = run("export", "zoo:lenet", "--size", "B=2", "-o", tmp_path / "net.onnx")
    assert status == 0
    assert "the weights are random" in err
    assert session_for(tmp_path / "net.onnx").get_outputs()[0].shape == [2, 10]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "net.pt"], "end it in .safetensors, .onnx, .py or .c"),
        (["-o", "none/net.onnx"], "cannot write none/net.onnx"),
        (["-o", "net.onnx", "--target", "neon"], "are for C"),
        (["-o", "net.c", "--hint", "Q=3"], "no symbol Q"),
        (["-o", "net.py", "--weights", "none.npz"], "no such file"),
    ],
)
def test_a_fault_is_explained_and_writes_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, err = run("export", "zoo:lenet", *words)
    assert status == 1
    assert message in err
    assert not list(tmp_path.iterdir())


def test_anything_but_a_network_is_refused(tmp_path):
    with pytest.raises(sw.ShapewrightError, match="not Linear"):
        sw.export(torch.nn.Linear(1, 1), tmp_path / "net.onnx")


def test_the_preparation_of_the_data_goes_with_the_weights(model, tmp_path):
    trained, copy = tmp_path / "trained.safetensors", tmp_path / "copy.safetensors"
    preparation = Preparation(classes=tuple("abcd"))
    model.save(trained, {PREPARATION_KEY: preparation.to_json()})
    sw.export(model.plan, copy, trained)
    assert Preparation.of(copy) == preparation
    sw.export(model, copy, trained, metadata={"by": "me"})
    assert (Preparation.of(copy), read_saved(copy).metadata["by"]) == (preparation, "me")


def test_a_target_is_one_name(model, tmp_path):
    with pytest.raises(sw.ShapewrightError, match="there is no target"):
        sw.export(model, tmp_path / "net.c", target=["avx2"])


@pytest.mark.filterwarnings("error")
def test_layers_that_no_longer_are_the_plans_are_named_in_a_warning(model, tmp_path):
    module = torch.nn.SyncBatchNorm.convert_sync_batchnorm(sw.torch.build(model.plan))
    module["first"] = torch.nn.Linear(4, 4)
    module["first"].weight = module["n3"].weight
    sw.export(module, tmp_path / "net.py")
    module["n1"].eps, module["n2"] = 0.1, torch.nn.GELU()
    with pytest.warns(UserWarning, match="lacks the changes to n1 and n2") as caught:
        sw.export(module, tmp_path / "net.py")
    assert caught[0].filename == __file__
