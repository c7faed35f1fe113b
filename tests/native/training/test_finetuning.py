"""Fresh layers, frozen layers, LoRA, and models that are not plans."""

import json
import pickle

import numpy as np
import pytest
import torch
from support import backends
from support.training import assert_same_state, labelled_batch, module_of, same_bits, trainer_of
from torch.nn import functional

import shapewright as sw
from shapewright.data import Preparation
from shapewright.data.processors import recipe_of
from shapewright.weights.saved import PREPARATION_KEY, save_model

BODY = """
conv(4, kernel_size=3, name="stem")
batch_norm(name="stem_norm")
dropout(0.5, name="stem_drop")
resblock(4, name="stage")
global_avg_pool()
"""


def classifier(classes, head='linear(name="head")'):
    return backends.plan_of(BODY + head, ("B", 3, 6, 6), ("B", classes))


OLD, NEW = classifier(9), classifier(3)
WEIGHTS = backends.random_state(OLD)
(X,), CLASSES = labelled_batch(NEW, B=5)[0].values(), np.array([0, 1, 2, 1, 0])
WORDS = sw.resolve("""
input(ids=int64[B, 6])
embedding(ids, 11, 8, name="tokens")
transformer_block(2, causal=True, name="block")
linear(11, bias=False, tie={"weight": "tokens.weight"}, name="head")
""")


def test_fresh_layers_are_drawn_from_the_seed_and_the_rest_is_loaded():
    one, again, other = (
        sw.Trainer(NEW, weights=WEIGHTS, fresh=["head"], seed=seed).state_dict()
        for seed in (1, 1, 2)
    )
    assert same_bits(one, again)
    for key, array in one.items():
        assert np.array_equal(array, other[key]) == ("head" not in key)
        assert np.array_equal(array, WEIGHTS[key]) == ("head" not in key)


def test_a_fresh_tensor_learns_though_another_of_its_names_is_frozen():
    state = sw.weights.load_state(WORDS, seed=1)
    trainer = sw.Trainer(WORDS, weights=state, fresh=["tokens"], freeze=["*"])
    before = {key: array.copy() for key, array in trainer.state_dict().items()}
    trainer.step(*labelled_batch(WORDS, 0, B=4))
    changed = {key for key, array in trainer.state_dict().items() if (array != before[key]).any()}
    assert changed == {"nodes.n_tokens.weight", "nodes.n_head.weight"}


def test_a_head_that_does_not_fit_suggests_fresh():
    with pytest.raises(sw.ShapewrightError, match=r'fresh=\["head"\] to Trainer or --fresh head'):
        sw.Trainer(NEW, weights=WEIGHTS)
    renamed = classifier(3, 'linear(name="top")')
    with pytest.raises(sw.ShapewrightError, match="--fresh top"):
        sw.Trainer(renamed, weights=WEIGHTS)
    with pytest.warns(UserWarning, match="no place for 2 tensors"):
        sw.Trainer(renamed, weights=WEIGHTS, fresh="top")


def test_frozen_layers_are_in_eval_mode_down_to_a_norm_within_a_node():
    trainer = trainer_of(NEW, optimizer=sw.SGD(0.1), freeze=["stem*", "stage.norm2"])
    module = module_of(NEW)
    for name, layer in module.named_modules():
        if name.startswith("nodes.n_stem") or name.endswith("norm2"):
            layer.eval().requires_grad_(False)
    trained = [each for each in module.parameters() if each.requires_grad]
    assert trainer.trainable_count == sum(each.numel() for each in trained)
    optimizer = torch.optim.SGD(trained, 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(module(torch.tensor(X)), torch.tensor(CLASSES)).backward()
        optimizer.step()
        trainer.step(X, CLASSES)
    assert_same_state(trainer, module)


@pytest.mark.parametrize(
    ("plan", "targets", "count"),
    [(WORDS, ["*.q_proj", "*.ffn", "head"], 4), (NEW, ["stem", "stage.conv1"], 2)],
    ids=["linear and embedding", "conv"],
)
def test_lora_follows_pytorch_on_merged_weights(plan, targets, count):
    lora, start = sw.LoRA(rank=2, targets=targets, alpha=6), backends.random_state(plan)
    trainer = trainer_of(plan, optimizer=sw.SGD(0.05), lora=lora)
    assert same_bits(trainer.state_dict(), start)
    adapters = {k: torch.tensor(a, requires_grad=True) for k, a in trainer.adapters().items()}
    assert len(adapters) == 2 * count
    assert trainer.trainable_count == trainer.parameter_count - plan.parameter_count

    def merged():
        pairs = {key.replace(".lora_A", ""): key for key in adapters if "lora_A" in key}
        return {
            key: torch.tensor(start[key])
            + 3 * (adapters[a.replace("lora_A", "lora_B")] @ adapters[a]).view(start[key].shape)
            for key, a in pairs.items()
        }

    module, optimizer = module_of(plan).eval(), torch.optim.SGD(adapters.values(), 0.05)
    inputs, target = labelled_batch(plan, B=4)
    (x,) = inputs.values()
    for _ in range(4):
        optimizer.zero_grad()
        logits = torch.func.functional_call(module, merged(), torch.tensor(x))
        loss = functional.cross_entropy(logits.flatten(0, -2), torch.tensor(target).flatten())
        loss.backward()
        optimizer.step()
        assert trainer.step(x, target) == pytest.approx(loss.item(), rel=1e-4)
    state = trainer.state_dict()
    for key, tensor in merged().items():
        assert not np.array_equal(state[key], start[key])
        backends.assert_close(state[key], tensor.detach().numpy(), key, 1e-4)
    assert same_bits(lora.merge(start, trainer.adapters()), state)
    backends.assert_close(trainer.model()(x), trainer.evaluate(x, target).output, "logits", 1e-4)


def test_lora_with_a_fresh_head_resumes_with_the_same_bits():
    lora = sw.LoRA(2, "stage", dropout=0.3)
    trainer = sw.Trainer(NEW, weights=WEIGHTS, fresh="head", lora=lora, threads=1)
    trainer.step(X, CLASSES)
    twin = pickle.loads(pickle.dumps(trainer))
    assert twin.step(X, CLASSES) == trainer.step(X, CLASSES)
    assert same_bits(twin.snapshot(), trainer.snapshot())
    changed = {k for k, a in trainer.state_dict().items() if not np.array_equal(a, WEIGHTS[k])}
    names = "stage.conv1.weight", "stage.conv2.weight", "head.weight", "head.bias"
    assert changed == {f"nodes.n_{name}" for name in names}


def test_an_imported_model_trains_with_its_statistics_fixed(tmp_path):
    from onnx import helper, numpy_helper, save

    rng = np.random.default_rng(0)
    shapes = {"w": (7, 3), "gain": (3,), "shift": (3,), "mean": (3,), "variance": (3,)}
    start = {name: rng.random(shape, np.float32) + 0.5 for name, shape in shapes.items()}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["h"]),
            helper.make_node("BatchNormalization", ["h", *[*shapes][1:]], ["y"]),
        ],
        "net",
        [helper.make_tensor_value_info("x", 1, ["N", 7])],
        [helper.make_tensor_value_info("y", 1, ["N", 3])],
        [numpy_helper.from_array(array, name) for name, array in start.items()],
    )
    save(helper.make_model(graph), tmp_path / "net.onnx")
    model, x = sw.load(tmp_path / "net.onnx"), rng.standard_normal((5, 7), np.float32)
    before, tensors = model(x), {k: torch.tensor(a) for k, a in start.items()}
    w, gain, shift = (tensors[name].requires_grad_() for name in ("w", "gain", "shift"))
    logits = functional.batch_norm(torch.tensor(x) @ w, *[*tensors.values()][3:], gain, shift)
    functional.cross_entropy(logits, torch.tensor(CLASSES)).backward()

    trainer = sw.Trainer(model, optimizer=sw.SGD(1), freeze="shift")
    trainer.step(x, CLASSES)
    for name, array in trainer.model().state_dict().items():
        slope = tensors[name].grad.numpy() if name in ("w", "gain") else 0
        backends.assert_close(array, start[name] - slope, name, 1e-5)
    np.testing.assert_array_equal(model(x), before)
    assert "BatchNormalization" in model._repr_html_()

    adapting = sw.Trainer(model, optimizer=sw.SGD(0.1), lora=sw.LoRA(2))
    first, *_, last = (adapting.step(x, CLASSES) for _ in range(5))
    assert last < first
    backends.assert_close(adapting.model()(x), adapting.evaluate(x, CLASSES).output, "y", 1e-5)


def test_the_checkpoints_preparation_is_kept_but_not_the_classes_of_an_old_head(tmp_path):
    (source := tmp_path / "source").mkdir()
    config = {"input_size": [3, 6, 6], "mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]}
    (source / "config.json").write_text(json.dumps({"pretrained_cfg": config}), "utf-8")
    save_model(source / "model.safetensors", OLD, WEIGHTS)
    recipe, tuned = recipe_of(str(source)), tmp_path / "tuned.safetensors"
    trainer = sw.Trainer(NEW, weights=source, fresh="head")
    save_model(tuned, NEW, trainer.state_dict(), trainer.metadata)
    assert recipe.std == (1, 2, 3) and recipe_of(str(tuned)) == recipe

    labelled = Preparation(image=recipe, classes=("a", "b", "c"))
    save_model(tuned, NEW, trainer.state_dict(), {PREPARATION_KEY: labelled.to_json()})
    for fresh, expected in ((), labelled), ("head", Preparation(image=recipe)):
        text = sw.Trainer(NEW, weights=tuned, fresh=fresh).metadata[PREPARATION_KEY]
        assert Preparation.from_json(text, "") == expected


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sw.Trainer(NEW, freeze=["ste"]), "did you mean ste*?"),
        (lambda: sw.Trainer(NEW, freeze=[1]), "freeze takes globs"),
        (lambda: sw.Trainer(NEW, freeze="*"), "nothing to train"),
        (lambda: sw.Trainer(NEW, fresh="fc"), "the network has stem, stem_norm, stage and head"),
        (lambda: sw.Trainer(NEW, weights={}, fresh="head"), "missing"),
        (lambda: sw.Trainer(WORDS, fresh="head"), "tied to tokens.weight"),
        (lambda: sw.Trainer(WORDS, lora=sw.LoRA(targets="q_proj")), "did you mean *.q_proj?"),
        (lambda: sw.Trainer(NEW, lora=sw.LoRA(targets="head"), fresh="head"), "is fresh"),
        (lambda: sw.Trainer(NEW, lora=8), "must be sw.LoRA()"),
        (lambda: sw.LoRA(rank=0), "at least 1"),
        (lambda: sw.LoRA(rank=2**60), "at most"),
        (lambda: sw.LoRA().merge("model.safetensors", {}), "dicts of arrays"),
        (lambda: sw.LoRA().merge(WEIGHTS, {"x.lora_A.weight": X}), "lacks its other half"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises(sw.ShapewrightError) as caught:
        make()
    assert words in str(caught.value)
