"""What a user does first, for a Python other than the tests': `python first_uses.py NAME…`.

Each use works in the current folder, and imports only what its own extra installs.
"""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from safetensors.numpy import save_file

import shapewright as sw
from shapewright.cli import COMMANDS

PROGRAM = [sys.executable, "-m", "shapewright"]
SPEAKER = "input(ids=int64[B, T])\nembedding(ids, 8, 16)\nattention(2, causal=True)\nlinear(8)"


def command(*words, status=0, **options):
    done = subprocess.run([*PROGRAM, *words], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status and "Traceback" not in done.stderr, (words, done)
    return done.stderr if status else done.stdout


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def linear(width, outputs):
    """A compiled layer, an input, and the output that NumPy gives."""
    model = sw.compile(sw.resolve(f"input([B, {width}])\nlinear({outputs})"), seed=0, threads=2)
    bias, weight = sorted(model.state_dict().values(), key=np.ndim)
    return model, (x := noise(5, width)), x @ weight.T + bias


def usage():
    assert command("--version") == f"shapewright {sw.__version__}\n"
    assert all(name in command("--help") for name in COMMANDS)
    for words in ["train"], ["uir", "run"]:
        assert "--threads" in command(*words, "-h")
    assert "NET" in command("inspect", status=2)
    assert "loose" in command("run", "zoo:lenet", "x.npy", "--numerics", "loose", status=2)
    assert ".html" in command("draw", "zoo:lenet", "-o", "a.png", status=2)
    typed = {"COMP_WORDS": "shapewright ops layer_n", "COMP_CWORD": "2"}
    completing = os.environ | typed | {"_SHAPEWRIGHT_COMPLETE": "complete_bash"}
    assert command(env=completing).split() == ["layer_norm"]


def commands():
    Path("net.hndl").write_text("linear(8)\ntanh()\nlinear()\n")
    shapes = "--input", "B,2", "--output", "B,3"
    assert "net.hndl" in command("check", "net.hndl", *shapes)
    assert "[B, 8]" in command("inspect", "net.hndl", *shapes)
    drawing = ElementTree.fromstring(command("draw", "zoo:lenet", "--title", "café 猫"))
    assert "café 猫" in "".join(drawing.itertext())

    rows = "".join(f"{a},{b},{'high' if a > b else 'low'}\n" for a, b in noise(64, 2))
    Path("data.csv").write_text(f"a,b,kind\n{rows}")
    train = "train", "net.hndl", "--data", "data.csv", "--target", "kind", "--lr", "0.1"
    command(*train, "--epochs", "3")
    command(*train, "--epochs", "6", "--resume")
    command(*train, "--epochs", "6", "-o", "whole")
    saved = "runs/net/model.safetensors"
    assert Path(saved).read_bytes() == Path("whole/model.safetensors").read_bytes()
    Path("new.csv").write_text("a,b\n2,-2\n")
    assert "high" in command("run", saved, "new.csv", "--top", "1")

    for name in "a.safetensors", "b.py", "c.c":
        command("export", saved, "-o", name)
        assert Path(name).stat().st_size
    np.save("x.npy", x := noise(3, 2))
    command("run", "a.safetensors", "x.npy", "-o", "y.npy", "--numerics", "exact")
    assert_close(np.load("y.npy"), sw.load("a.safetensors")(x))
    for claim, status in ("[4 6]", 0), ("[4 7]", 1):
        Path("a.uir").write_text(f"%sum = add [1 2] [3 4]\n%claim = assert %sum {claim}\n")
        command("uir", "run", "a.uir", status=status)


def models():
    """Several at once, with large stack frames and with Winograd."""

    def check(sizes):
        model, x, expected = linear(*sizes)
        for _ in range(20):
            assert_close(model(x), expected)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, [(2048, 2100), (300, 7), (64, 513), (17, 1024)]))
    plan = sw.resolve("input([B, 32, H, W])\nconv(32, kernel_size=3)\ngelu()\ninstance_norm()")
    fast, exact = (sw.compile(plan, seed=0, numerics=mode) for mode in ("fast", "exact"))
    assert_close(fast(x := noise(2, 32, 30, 41)), exact(x))


def saving():
    model, x, expected = linear(2048, 2100)
    model.save(path := Path("net.safetensors"))
    assert path.stat().st_size >= 16 << 20
    loaded = sw.load(path)
    loaded.save(path, {"note": "again"})
    command("export", path, "-o", path)
    for each in loaded, sw.load(path):
        assert_close(each(x), expected)
    assert list(Path().iterdir()) == [path]


def caching():
    def entries_after_a_run():
        command("run", "zoo:lenet", "x.npy", env=os.environ | {"SHAPEWRIGHT_CACHE": "cache"})
        return {path: path.stat().st_ino for path in Path("cache/images").iterdir()}

    np.save("x.npy", noise(1, 1, 28, 28))
    assert {} != entries_after_a_run() == entries_after_a_run()


def pickling():
    model, x, expected = linear(40, 3)
    assert_close(pickle.loads(pickle.dumps(model))(x), expected)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        assert_close(process.submit(model, x).result(), expected)


def generating():
    model, ids = sw.compile(sw.resolve(SPEAKER), seed=0), np.array([[1, 2, 3]])
    new = model.generate(ids, 6)
    assert (model(np.hstack([ids, new]))[:, 2:-1].argmax(2) == new).all()


def text():
    letters = "caféÃ©猫>"
    model = sw.compile(sw.resolve(SPEAKER), seed=0)
    model.save("model.safetensors")
    vocabulary = {letter: n for n, letter in enumerate(letters)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    Path("tokenizer.json").write_text(json.dumps(tokenizer))
    Path("chat_template.jinja").write_text("{{ messages[0].content }}>")
    (new,) = model.generate([[vocabulary[letter] for letter in "café>"]], 6)
    said = command("generate", "model.safetensors", "-", "-n", "6", input="café")
    assert said == "".join(letters[n] for n in new) + "\n"


def gguf():
    from gguf import GGMLQuantizationType, GGUFWriter, quantize

    writer, kind = GGUFWriter("net.gguf", "llama"), GGMLQuantizationType.Q8_0
    sizes = {"embedding_length": 32, "feed_forward_length": 32, "context_length": 8}
    for key, size in (sizes | {"block_count": 1, "attention.head_count": 2}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_token_list(["a", "b"])
    layers = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
    for name in "token_embd", *(f"blk.0.{each}" for each in layers):
        writer.add_tensor(f"{name}.weight", quantize(noise(32, 32), kind), raw_dtype=kind)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", noise(32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model, ids = sw.load("net.gguf"), np.array([[1, 2, 3]])
    assert model.generate(ids, 1).item() == model(ids)[0, -1].argmax()


def audio():
    import soundfile

    sizes = {"d_model": 24, "num_mel_bins": 4, "max_source_positions": 8, "vocab_size": 20}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "max_target_positions": 6}
    tokens = {"eos_token_id": 8, "decoder_start_token_id": 9, "no_timestamps_token_id": 10}
    config = {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"]}
    config |= sizes | tokens | {"suppress_tokens": list(range(1, 20))}
    Path("config.json").write_text(json.dumps(config))
    words = {"type": "BPE", "vocab": {"la": 0}, "merges": []}
    Path("tokenizer.json").write_text(json.dumps({"model": words, "decoder": {"type": "Fuse"}}))
    save_file(sw.weights.load_state(sw.resolve_checkpoint("."), seed=0), "model.safetensors")
    soundfile.write("talk.flac", noise(999, 2) / 9, 22050)
    assert command("run", ".", "talk.flac") == "lalalala\n"


def images():
    from PIL import Image

    Path("net.hndl").write_text("flatten()\nlinear()\n")
    for name, level in ("dark", 20), ("light", 230):
        Path("data", name).mkdir(parents=True)
        for n, suffix in enumerate(["png", "jpg"] * 5):
            Image.new("RGB", (8, 8), (level + n,) * 3).save(f"data/{name}/{n}.{suffix}")
    command("train", "net.hndl", "--data", "data", "--lr", "0.1")
    Image.new("L", (20, 13), 240).save("new.png")
    assert "light" in command("run", "runs/net/model.safetensors", "new.png", "--top", "1")


def excel():
    """The smallest workbook, in OpenDocument's format, which takes no library to write."""
    import zipfile

    def row(*cells):
        cell = '<table:table-cell office:value-type="string" office:string-value="{}"/>'
        return f"<table:table-row>{''.join(map(cell.format, cells))}</table:table-row>"

    rows = row("a", "y") + "".join(row(n, "uv"[n % 2]) for n in range(8))
    with zipfile.ZipFile("t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="One">{rows}</table:table>')
    _train_on_table("t.ods")


def parquet():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"a": range(8), "y": list("uv" * 4)}), "t.parquet")
    _train_on_table("t.parquet")


def _train_on_table(name):
    Path("net.hndl").write_text("linear()")
    command("train", "net.hndl", "--data", name, "--target", "y", "--epochs", "1")
    command("run", "runs/net/model.safetensors", name, "-o", "predicted.csv")
    assert len(Path("predicted.csv").read_text().splitlines()) == 9


def hub():
    """A repository that is laid out as a download leaves it, so no network is needed."""
    repository, commit = Path("hub/models--owner--net"), "a" * 40
    for folder in "refs", f"snapshots/{commit}":
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    model, x, expected = linear(6, 3)
    model.save(repository / "snapshots" / commit / "model.safetensors")
    Path("net.hndl").write_text("input([B, 6])\nlinear(3)")
    np.save("x.npy", x)
    offline = os.environ | {"HF_HUB_CACHE": "hub", "HF_HUB_OFFLINE": "1"}
    words = "run", "net.hndl", "x.npy", "-o", "y.npy", "--weights"
    command(*words, "hf://owner/net", env=offline)
    assert_close(np.load("y.npy"), expected)
    assert "E_FILE" in command(*words, "hf://owner/absent", status=1, env=offline)


def onnx():
    import onnx.reference

    model, x, expected = linear(6, 3)
    model.save("net.safetensors")
    command("export", "net.safetensors", "-o", "net.onnx")
    onnx.checker.check_model("net.onnx", full_check=True)
    assert_close(onnx.reference.ReferenceEvaluator("net.onnx").run(None, {"x": x})[0], expected)


def cuda():
    from shapewright import uir
    from shapewright.compiler.cuda import plan_launches
    from shapewright.compiler.cuda.nvrtc import compile_kernels

    program = uir.parse_file(Path(__file__).parents[2] / "examples" / "uir" / "gemm_int8.uir")
    assert compile_kernels(plan_launches(program), False, "sm_80").startswith(b"\x7fELF")


def lsp():
    document = {"uri": Path("net.hndl").absolute().as_uri(), "languageId": "hndl", "version": 0}
    with subprocess.Popen([*PROGRAM, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:

        def exchange(**message):
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            run.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            run.stdin.flush()
            headers = dict(line.split(b":") for line in iter(run.stdout.readline, b"\r\n"))
            return json.loads(run.stdout.read(int(headers[b"Content-Length"])))

        reply = exchange(id=1, method="initialize", params={"processId": None, "capabilities": {}})
        assert reply["result"]["capabilities"]["hoverProvider"]
        opened = {"textDocument": document | {"text": "input([B, 4])\nlinear(0)"}}
        reply = exchange(method="textDocument/didOpen", params=opened)
        assert [each["code"] for each in reply["params"]["diagnostics"]] == ["E_ARGUMENT"]


def torch():
    import torch

    from shapewright.torch import build

    plan, x = sw.zoo("lenet"), noise(2, 1, 28, 28)
    torch.save((module := build(plan).eval()).state_dict(), "net.pt")
    assert_close(sw.compile(plan, "net.pt")(x), module(torch.from_numpy(x)).detach())
    layer, row = torch.nn.Linear(4, 2).requires_grad_(False), torch.ones(1, 4)
    assert_close(sw.from_torch(layer, (row,))(row), layer(row))
    assert_close(torch.compile(layer, backend="shapewright")(row), layer(row))


def testing():
    from shapewright import testing

    testing.check_operator(sw.Registry.builtins(), "linear")
    assert testing.operator_params(sw.Registry.builtins())


def transformers():
    import torch
    from transformers import BertConfig, BertModel

    from shapewright.torch import network

    config = BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    (model := BertModel(config).eval()).save_pretrained("bert")
    ours = network('input(ids=int64[B, T])\npretrained(ids, "bert")').eval()
    ids = torch.arange(8).reshape(2, 4)
    torch.testing.assert_close(ours(ids), model(ids)[0])


def timm():
    import timm
    import torch
    from safetensors.torch import save_file

    from shapewright.torch import network

    model, x = timm.create_model("resnet10t").eval(), torch.ones(1, 3, 32, 32)
    Path("net").mkdir()
    Path("net/config.json").write_text('{"architecture": "resnet10t"}')
    save_file(model.state_dict(), "net/model.safetensors")
    ours = network('input([B, 3, 32, 32])\npretrained("net", output="logits")').eval()
    torch.testing.assert_close(ours(x), model(x))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
