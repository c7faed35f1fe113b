import argparse
import collections
import datetime
import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_tensors

import shapewright as sw
from shapewright.weights import files, load_state, read_checkpoint, widen
from shapewright.weights.preparation import image_settings, preparation_texts

PLAN = sw.resolve("linear(3, name='fc')\nbatch_norm(name='bn')", input_shape=("B", 4))
STATE = load_state(PLAN, seed=0)
TENSORS = {key: torch.from_numpy(array) for key, array in STATE.items()}


def save_shards(path):
    path.mkdir()
    shard_of = {key: f"part{number % 2}.safetensors" for number, key in enumerate(STATE)}
    for shard in set(shard_of.values()):
        save_file({key: STATE[key] for key in STATE if shard_of[key] == shard}, path / shard)
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))


WRITERS = {
    "w.safetensors": lambda path: save_file(STATE, path),
    "misnamed.bin": lambda path: save_file(STATE, path),
    "w.npz": lambda path: np.savez(path, **STATE),
    "w.pt": lambda path: torch.save(TENSORS, path),
    "old.pth": lambda path: torch.save(TENSORS, path, _use_new_zipfile_serialization=False),
    "training.ckpt": lambda path: torch.save({"epoch": 3, "state_dict": TENSORS}, path),
    "wrapped.pt": lambda path: torch.save({f"module.{k}": v for k, v in TENSORS.items()}, path),
    "shards": save_shards,
}


def refusal(weights):
    with pytest.raises(sw.ShapewrightError) as caught:
        load_state(PLAN, weights)
    return str(caught.value)


@pytest.mark.parametrize("threshold", [0, files.MIN_MAPPED_BYTES], ids=["mapped", "read"])
@pytest.mark.parametrize("name", WRITERS)
def test_formats(name, threshold, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MIN_MAPPED_BYTES", threshold)
    WRITERS[name](tmp_path / name)
    np.testing.assert_equal(load_state(PLAN, tmp_path / name), STATE)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "w.pt", "old.pth"])
def test_a_file_cut_anywhere_is_refused(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path)
    data = path.read_bytes()
    for length in [0, 1, 8, 9, *range(20, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:length])
        assert refusal(path).startswith(f"E_FILE: {path}")


def test_a_damaged_compressed_archive_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "w.npz", **STATE)
    data = bytearray((tmp_path / "w.npz").read_bytes())
    data[75:95] = b"\xff" * 20
    (tmp_path / "w.npz").write_bytes(data)
    assert "damaged" in refusal(tmp_path / "w.npz")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_become_float32(dtype, tmp_path):
    stored = {k: v.to(dtype) if v.is_floating_point() else v for k, v in TENSORS.items()}
    save_tensors(stored, tmp_path / "w.safetensors")
    for weights in (stored, tmp_path / "w.safetensors"):
        weight = load_state(PLAN, weights)["nodes.n_fc.weight"]
        np.testing.assert_array_equal(weight, stored["nodes.n_fc.weight"].float(), strict=True)
        kept = load_state(PLAN, weights, keep_bfloat16=True)["nodes.n_fc.weight"]
        assert kept.dtype == (np.uint16 if dtype is torch.bfloat16 else np.float32)
        np.testing.assert_array_equal(widen(kept), weight)


def test_a_mapping_is_copied():
    given = {key: array.copy() for key, array in STATE.items()}
    loaded = load_state(PLAN, given)
    given["nodes.n_fc.weight"][...] = 0
    np.testing.assert_equal(loaded, STATE)


def test_a_mapped_array_is_read_only_and_survives_its_release(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MIN_MAPPED_BYTES", 0)
    save_file(STATE, tmp_path / "w.safetensors")
    mapped = read_checkpoint(tmp_path)
    for array in mapped.values():
        assert not array.flags.writeable
        files.release(array)
    np.testing.assert_equal(mapped, STATE)


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: {"model": module}])
def test_a_pickled_module_is_not_unpickled(wrap, tmp_path):
    torch.save(wrap(torch.nn.Linear(1, 1)), tmp_path / "w.pt")
    assert "Linear in place of tensors, which could run code" in refusal(tmp_path / "w.pt")


@pytest.mark.parametrize("is_zip", [True, False])
def test_what_is_saved_beside_the_weights_is_skipped(is_zip, tmp_path):
    extras = {
        "best": np.float64(0.75),
        "random": np.random.RandomState(0).get_state(),
        "options": argparse.Namespace(rate=np.float32(1)),
        "history": collections.defaultdict(None, loss=[1.0]),
    }
    if is_zip:
        extras |= {"folder": tmp_path, "day": datetime.date(2020, 1, 1), "loss": torch.nn.MSELoss()}
        extras["history"].default_factory = list
    allowed = set(torch.serialization.get_safe_globals())
    torch.save(
        extras | {"state_dict": TENSORS}, tmp_path / "w.pt", _use_new_zipfile_serialization=is_zip
    )
    np.testing.assert_equal(load_state(PLAN, tmp_path / "w.pt"), STATE)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_what_a_pickle_names_is_not_called(tmp_path):
    class Copying:
        def __reduce__(self):
            return shutil.copy, (str(tmp_path / "w.pt"), str(tmp_path / "copy.pt"))

    torch.save({"state_dict": TENSORS, "other": Copying()}, tmp_path / "w.pt")
    np.testing.assert_equal(load_state(PLAN, tmp_path / "w.pt"), STATE)
    assert not (tmp_path / "copy.pt").exists()


def test_missing_and_misplaced_shards(tmp_path):
    save_shards(tmp_path / "m")
    (tmp_path / "m" / "part1.safetensors").unlink()
    assert "part1.safetensors, a shard of" in refusal(tmp_path / "m")
    for shard_of in ({"a": "m/part0.safetensors"}, {}):
        (tmp_path / "index.json").write_text(json.dumps({"weight_map": shard_of}))
        assert "not an index of shards" in refusal(tmp_path / "index.json")


@pytest.mark.parametrize(
    ("weights", "said"),
    [
        ("nowhere.safetensors", "there is no such file"),
        ("x" * 5000, "there is no such file"),
        ("timm/resnet18.a1_in1k", "write hf://timm/resnet18.a1_in1k"),
        ("hf://resnet18", "write hf://owner/repo"),
        (torch.nn.Linear(1, 1), "pass its state_dict()"),
        ({"a": "text"}, "not an array of real numbers"),
    ],
    ids=range(6),
)
def test_what_is_not_a_checkpoint(weights, said):
    assert said in refusal(weights)


def test_git_lfs_pointer(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    torch.save(TENSORS, tmp_path / "w.pt")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install "huggingface-hub>=' in refusal("hf://owner/repo")
    assert '"torch>=' in refusal(tmp_path / "w.pt")


def test_an_archive_of_other_files_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("a.npy", "text")
    assert "a is not an array" in refusal(tmp_path / "w.npz")


def test_an_archive_with_a_password_is_refused(tmp_path):
    np.savez(tmp_path / "w.npz", **STATE)
    data = bytearray((tmp_path / "w.npz").read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1  # The flag for encryption.
    (tmp_path / "w.npz").write_bytes(data)
    assert "password" in refusal(tmp_path / "w.npz")


def test_a_saved_model_keeps_its_image_settings_when_its_folder_is_named(tmp_path):
    (config := tmp_path / "config.json").write_text('{"num_channels": 1}')
    model = sw.compile(sw.resolve("input([B, 2])\nlinear(2)"), seed=0)
    model.save(path := tmp_path / "model.safetensors")
    model.save(path, preparation_texts({}, path, of_pictures=True, of_outputs=True))
    config.write_text('{"num_channels": 3}')
    for location in path, tmp_path:
        assert image_settings(location, "config.json") == {"num_channels": 1}
