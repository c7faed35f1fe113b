"""`pretrained`, on tiny checkpoints that the tests write."""

import hashlib
import io
import json
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import build, network, parameter_counts

SMALL = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
TEXT = {"vocab_size": 20, "max_position_embeddings": 16, **SMALL}
VISION = {"image_size": 8, "patch_size": 4, **SMALL}
IDS = torch.arange(10).reshape(2, 5)
PIXELS = torch.linspace(-1, 1, 2 * 3 * 8 * 8).reshape(2, 3, 8, 8)
X = torch.linspace(-1, 1, 12).reshape(2, 6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Models by name, each with the folder that it is saved in."""
    t = transformers
    models = {
        "bert": t.BertForSequenceClassification(t.BertConfig(**TEXT)),
        "gpt": t.GPT2LMHeadModel(t.GPT2Config(**TEXT)),
        "vit": t.ViTForImageClassification(t.ViTConfig(**VISION)),
        "clip": t.CLIPModel(t.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=6)),
    }
    root = tmp_path_factory.mktemp("checkpoints")
    for name, model in models.items():
        model.eval().save_pretrained(root / name)
    return {name: (model, root / name) for name, model in models.items()}


def call(source, **arguments):
    written = "".join(f", {name}={value!r}" for name, value in arguments.items())
    return f"pretrained({str(source)!r}{written})"


def on(x, source, **options):
    if x.is_floating_point():
        return network(source, input_shape=("B", *x.shape[1:]), **options)
    return network(source, input_shape=("B", "T"), input_dtype="int64", **options)


def refusal(function, *arguments, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        function(*arguments, **options)
    return f"{caught.value.code}: {caught.value.message}"


@pytest.mark.parametrize(
    ("name", "x", "arguments", "shape", "reference"),
    [
        ("bert", IDS, {}, ("T", 8), lambda m, x: m.bert(x)[0]),
        ("bert", IDS, {"output": "pooled"}, (8,), lambda m, x: m.bert(x).pooler_output),
        ("bert", IDS, {"output": "logits"}, (2,), lambda m, x: m(x).logits),
        ("gpt", IDS, {"output": "logits"}, ("T", 20), lambda m, x: m(x).logits),
        ("vit", PIXELS, {}, (5, 8), lambda m, x: m.vit(x)[0]),
        ("vit", PIXELS, {"output": "logits"}, (2,), lambda m, x: m(x).logits),
        ("clip", IDS, {"component": "text"}, ("T", 8), lambda m, x: m.text_model(x)[0]),
        (
            "clip",
            PIXELS,
            {"component": "vision", "output": "embeds"},
            (6,),
            lambda m, x: m.visual_projection(m.vision_model(x).pooler_output),
        ),
    ],
)
def test_transformers(saved, name, x, arguments, shape, reference):
    model, folder = saved[name]
    module = on(x, call(folder, **arguments))
    assert module.plan.output_shape == ("B", *shape)
    assert_close(module.train()(x), reference(model, x))
    assert module.plan.parameter_count == sum(p.numel() for p in module.parameters())
    assert all(key.startswith("nodes.n_n0.model.") for key in module.state_dict())


def test_it_is_frozen_and_in_eval_mode_unless_trainable(saved):
    _, folder = saved["bert"]
    bias = "model.pooler.dense.bias"
    frozen, free, part = (
        on(IDS, call(folder, **arguments))
        for arguments in ({}, {"trainable": True}, {"trainable": {bias: True}})
    )
    assert [m[0].model.training for m in (frozen.train(), free, part)] == [False, True, True]
    assert not free.eval()[0].model.training
    assert not any(p.requires_grad for p in frozen.parameters())
    assert all(p.requires_grad for p in free.parameters())
    assert [key for key, p in part[0].named_parameters() if p.requires_grad] == [bias]


def test_a_lone_file_with_its_config(saved):
    model, folder = saved["bert"]
    source = call(folder / "model.safetensors", config=str(folder / "config.json"))
    assert_close(on(IDS, source)(IDS), model.bert(IDS)[0])


def test_weights_that_the_checkpoint_lacks_are_named(saved):
    with pytest.warns(UserWarning, match="pooler.dense.bias"):
        on(PIXELS, call(saved["vit"][1], output="pooled"))


@pytest.mark.parametrize("branch", [None, "main"])
def test_a_hub_is_asked_for_weights_only_to_build_and_at_the_resolved_commit(
    branch, saved, tmp_path, monkeypatch
):
    (model, folder), commit, asked = saved["bert"], "c0ffee42" * 5, []
    (tmp_path / commit).symlink_to(folder)

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        return tmp_path / commit / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    source = call(f"hf://me/tiny@{branch}" if branch else "hf://me/tiny")
    plan = sw.resolve(source, input_shape=("B", 5), input_dtype="int64")
    assert (plan.nodes[0].args["revision"], asked) == (commit, [("me/tiny", "config.json", branch)])
    assert_close(build(sw.Plan.from_json(plan.to_json()))(IDS), model.bert(IDS)[0])
    assert {revision for *_, revision in asked[1:]} == {commit}


@pytest.mark.parametrize(
    ("name", "x", "arguments", "expected"),
    [
        ("bert", X, {}, "E_DTYPE: the model reads integer ids"),
        ("bert", IDS, {"revision": "0" * 16}, "E_CONSTRAINT: the checkpoint's revision"),
        ("bert", IDS, {"layer": "encoder"}, "E_PRETRAINED: a folder takes no layer="),
        ("bert", IDS, {"component": "text"}, "E_PRETRAINED: this model has one tower"),
        ("bert", IDS, {"output": "embeds"}, 'E_PRETRAINED: output="embeds" needs'),
        ("gpt", IDS, {"output": "pooled"}, "E_PRETRAINED: the model gives no tensor pooler"),
        ("clip", PIXELS, {}, "E_PRETRAINED: this model has two towers"),
        ("vit", PIXELS[..., :4], {}, "E_CONSTRAINT"),
    ],
)
def test_transformers_refusals(saved, name, x, arguments, expected):
    assert refusal(on, x, call(saved[name][1], **arguments)).startswith(expected)


class Classifier(nn.Module):
    """Has the methods of a timm model."""

    def __init__(self, num_classes, **_):
        super().__init__()
        self.stem, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4, num_classes)

    def forward_features(self, x):
        return self.stem(x)

    def forward_head(self, x, pre_logits=False):
        return x.mean((2, 3)) if pre_logits else self.fc(x.mean((2, 3)))

    def forward(self, x):
        return self.forward_head(self.forward_features(x))


def test_timm_by_a_stand_in(tmp_path, monkeypatch):
    model = Classifier(7)
    config = {"architecture": "tiny", "num_classes": 7, "pretrained_cfg": {"input_size": [3, 8, 8]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "needs timm" in refusal(on, PIXELS, call(tmp_path))
    timm = SimpleNamespace(is_model=bool, create_model=lambda _, **options: Classifier(**options))
    monkeypatch.setitem(sys.modules, "timm", timm)
    features = model.stem(PIXELS)
    expected = {"features": features, "pooled": features.mean((2, 3)), "logits": model(PIXELS)}
    for output, wanted in expected.items():
        assert_close(on(PIXELS, call(tmp_path, output=output))(PIXELS), wanted)


def perceptron():
    return nn.Sequential(nn.Linear(6, 5), nn.ReLU(inplace=True), nn.Linear(5, 4))


class Provided:
    """A model in a `.pth` file, and a registry that can rebuild it."""

    def __init__(self, folder, make=perceptron, **options):
        self.model, self.path, self.registry = make(), folder / "w.pth", sw.Registry.builtins()
        self.registry.pretrained_provider("mine", lambda: make(), **options)
        self.save(self.model.state_dict())

    def save(self, contents):
        torch.save(contents, self.path)
        self.digest = hashlib.sha256(self.path.read_bytes()).hexdigest()

    def call(self, **arguments):
        return call(self.path, **{"provider": "mine", "sha256": self.digest} | arguments)

    def network(self, **arguments):
        return on(X, self.call(**arguments), registry=self.registry)


def test_a_provider(tmp_path):
    provided = Provided(tmp_path, readouts={"first": lambda model, x: model[0](x)})
    module, model, x = provided.network(), provided.model, X.clone().requires_grad_()
    assert_close(module(x), model(x))
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (module, model)))
    assert parameter_counts(module.plan) == {"n0": 59}
    assert module.plan.nodes[0].args["revision"] == provided.digest[:16]
    for arguments in ({"layer": "0"}, {"readout": "first"}):
        assert_close(provided.network(**arguments)(X), model[0](X))
    source = f"a, b = {provided.call(layers=('2', '0'))}\nconcat(a, b)"
    both = on(X, source, registry=provided.registry)
    assert_close(both(X), torch.cat([model(X), model[0](X)], 1))
    torch.save(both, file := io.BytesIO())
    assert_close(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(X), both(X))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"sha256": ""}, "which sha256= must state"),
        ({"sha256": "0" * 64}, "the SHA-256 of"),
        ({"provider": ""}, "needs provider="),
        ({"provider": "mien"}, "no provider mien"),
        ({"readout": "last"}, "no readout last"),
        ({"layer": "9"}, "no layer 9"),
        ({"layer": "0", "readout": "last"}, "at most one"),
        ({"output": "logits"}, "takes no output="),
    ],
)
def test_provider_refusals(tmp_path, arguments, words):
    found = refusal(Provided(tmp_path).network, **arguments)
    assert found.startswith("E_PRETRAINED")
    assert words in found


def test_a_state_dict_must_be_whole_plain_and_unchanged(tmp_path):
    provided = Provided(tmp_path)
    plan = provided.network().plan
    provided.save({"0.weight": torch.ones(5, 6)})
    assert "the SHA-256 of" in refusal(build, plan)
    assert "Missing key" in refusal(provided.network)
    provided.save(provided.model)
    assert "UnpicklingError" in refusal(provided.network)


def test_varying_sizes_are_followed_or_refused_or_declared(tmp_path):
    def resolve(stride, **options):
        provided = Provided(tmp_path, lambda: nn.Conv1d(2, 3, 3, stride), **options)
        return sw.resolve(provided.call(), input_shape=("B", 2, "T"), registry=provided.registry)

    assert resolve(1).output_shape == ("B", 3, "T - 2")
    assert "varying sizes" in refusal(resolve, 2)
    assert "varying sizes" in refusal(resolve, 32)
    declared = resolve(1, shape_fn=lambda shape, **_: (shape[0], 9, shape[2]))
    assert declared.output_shape == ("B", 9, "T")


def test_native_code_is_pointed_to_the_zoo(tmp_path):
    with pytest.raises(sw.ShapewrightError, match=r"(?s)zoo.*weights=") as caught:
        sw.compile(Provided(tmp_path).network().plan)
    assert caught.value.code == "E_UNSUPPORTED"


def test_the_home_of_an_unknown_user_holds_no_checkpoint():
    with pytest.raises(sw.ShapewrightError, match="there is no checkpoint at ~nobody_here"):
        sw.resolve('pretrained("~nobody_here/model")', input_shape=("B", 6))


@pytest.mark.parametrize(
    "shape_fn",
    [
        lambda shape: (shape[0], 5),
        lambda shape, wanted: (None, {"features": 5}[wanted]),
        lambda shape, *, layer: (2, {"0": 5}[layer]),
        lambda shape, output, **rest: [(shape[0], len(rest) + 2)],
    ],
)
def test_a_shape_function_gets_what_it_asks_for_and_spares_the_meta_device(tmp_path, shape_fn):
    def make():
        assert torch.ones(()).item()
        return perceptron()

    provided = Provided(tmp_path, make, shape_fn=shape_fn)
    module = provided.network(layer="0")
    assert module.plan.output_shape == ("B", 5)
    assert_close(module(X), provided.model[0](X))
