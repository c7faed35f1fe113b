"""Addresses on the Hub, through its real client and a server of our own."""

import hashlib
import json
import threading
import warnings
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save

from shapewright import Embedder, ShapewrightError
from shapewright.chat.settings import GenerationConfig
from shapewright.data.processors import recipe_of
from shapewright.data.tokenizer_files import TokenizerFiles
from shapewright.weights import companion_json, read_checkpoint
from shapewright.weights.locations import locate

STATE = {"w": np.ones(2, np.float32)}
NAMES = ["model.safetensors", "v1.5/model.safetensors", "best/w.safetensors", "last/weights"]
FILES = dict.fromkeys(NAMES, save(STATE)) | {"config.json": b'{"a": 1}'}


class Mirror(BaseHTTPRequestHandler):
    """Like many mirrors, it answers with a bare 404 for a file that it lacks."""

    def do_HEAD(self):
        data = FILES.get(self.path.removeprefix("/a/b/resolve/").partition("/")[2], b"")
        self.send_response(200 if data else 404)
        if data:
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def go_offline(tmp_path, monkeypatch):
    """Starts online, with an empty cache."""
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=address, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        server.shutdown()


@pytest.mark.parametrize(
    "inside", ["", "@refs/pr/1", "/v1.5", "@v2/v1.5/", "/best/w.safetensors", "/last/weights"]
)
def test_an_absent_companion_is_no_fault_online_or_offline(inside, go_offline):
    address = f"hf://a/b{inside}"
    for _ in range(2):
        assert companion_json(address, "generation_config.json") == {}
        np.testing.assert_equal(read_checkpoint(address), STATE)
        go_offline()


def test_what_is_missing(go_offline):
    assert companion_json("hf://a/b", "config.json") == {"a": 1}
    with pytest.raises(ShapewrightError, match=r"holds no model\.safetensors"):
        read_checkpoint("hf://a/b/v2.0")
    with pytest.raises(ShapewrightError, match="there is no such file"):
        read_checkpoint("hf://a/b/w.pt")
    go_offline()
    for read in (read_checkpoint, partial(companion_json, name="tokenizer.json")):
        with pytest.raises(ShapewrightError, match="cannot reach the Hub"):
            read("hf://a/b")


@pytest.fixture
def cached(go_offline, tmp_path):
    """The cache's folder of a repository of which only the weights and the config were fetched."""
    read_checkpoint("hf://a/b")
    companion_json("hf://a/b", "config.json")
    go_offline()
    return tmp_path / "models--a--b"


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("generation_config.json", GenerationConfig),
        ("preprocessor_config.json", recipe_of),
        ("tokenizer_config.json", TokenizerFiles),
        ("chat_template.jinja", lambda address: TokenizerFiles(address).chat_template()),
    ],
)
def test_settings_that_may_exist_are_not_left_out_silently(name, read, cached):
    marks = cached / ".no_exist" / ("0" * 40)
    marks.mkdir(parents=True)
    for other in {"tokenizer_config.json"} - {name}:
        (marks / other).touch()
    with pytest.warns(UserWarning, match=f"{name} of a/b, which is not cached"):
        read("hf://a/b")
    (marks / name).touch()
    with warnings.catch_warnings(action="error"):
        read("hf://a/b")


def test_an_embedder_does_not_guess_its_pooling(cached):
    with pytest.raises(ShapewrightError, match=r"modules\.json of a/b, which is not cached"):
        Embedder("hf://a/b")


def test_the_listing_of_a_whole_download_tells_what_is_absent(cached):
    if not hasattr(huggingface_hub, "get_cached_repo_tree"):
        pytest.skip("this release keeps no listings")
    listing = {"format_version": 1, "files": {"listed.json": {"size": 1, "blob_id": "0"}}}
    (cached / "trees").mkdir()
    (cached / "trees" / f"{'0' * 40}.json").write_text(json.dumps(listing))
    assert companion_json("hf://a/b", "other.json", "refuse") == {}
    with pytest.raises(ShapewrightError, match="not cached"):
        companion_json("hf://a/b", "listed.json", "refuse")


@pytest.mark.parametrize("kind", ["", "models/", "datasets/", "spaces/"])
@pytest.mark.parametrize(
    "revision", ["", "@v1.5", "@refs/pr/12", "@refs%2Fpr%2F1", "@a%2Fb", "@refs/convert/onnx-2"]
)
def test_addresses_are_read_as_the_hub_reads_them(kind, revision):
    if not hasattr(huggingface_hub, "parse_hf_uri"):
        pytest.skip("this release has no parser")
    for path in ("", "/", "/v1.5/", "/w.pt", "/x@y/v1.5/w.safetensors"):
        address = f"hf://{kind}a-1/b.c{revision}{path}"
        (ours, name), theirs = locate(address), huggingface_hub.parse_hf_uri(address)
        assert (ours.kind, ours.name, ours.revision) == (theirs.type, theirs.id, theirs.revision)
        assert str(ours.folder / (name or "")) == (theirs.path_in_repo or ".")
