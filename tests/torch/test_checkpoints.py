"""`load_weights`, and checkpoints with HNDL's keys."""

import pytest
import torch
from safetensors.torch import save_file
from support.torch_networks import built
from torch import nn
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import load_weights, network


def fresh(**options):
    return network('linear(4, name="fc")\nbatch_norm()', input_shape=("B", 3), **options)


def by_hand():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    module(torch.randn(5, 3))
    return module


def with_keys(first, second):
    state = by_hand().state_dict()
    return {(first, second)[int(key[0])] + key[1:]: value for key, value in state.items()}


def assert_holds(module, state):
    assert_close(list(module.state_dict().values()), list(state.values()))


@pytest.mark.parametrize("save", [torch.save, save_file])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_files(save, dtype, tmp_path):
    state = with_keys("nodes.n_fc", "nodes.n_n1")
    state = {key: t.to(dtype) if t.is_floating_point() else t for key, t in state.items()}
    save(state, tmp_path / "weights")
    load_weights(module := fresh(dtype=str(dtype).removeprefix("torch.")), tmp_path / "weights")
    assert_holds(module, state)


@pytest.mark.parametrize(
    ("prefixes", "key_map"),
    [
        (("fc", "n1"), None),
        (("n_fc", "n_n1"), None),
        (("module.nodes.n_fc", "module.nodes.n_n1"), None),
        (("net.0", "net.1"), {"net.0": "fc", "net.1.": "nodes.n_n1."}),
        (("FC", "N1"), str.lower),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_renaming(prefixes, key_map, strict):
    load_weights(module := fresh(), state := with_keys(*prefixes), key_map=key_map, strict=strict)
    assert_holds(module, state)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"stray": torch.ones(1)}, "1 unexpected"),
        ({"n1.bias": None}, "1 missing"),
        ({"n1.bias": torch.ones(9)}, "1 mismatched"),
        ({"nodes.n_fc.bias": torch.ones(4)}, "both become"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(change, words):
    module = fresh(initialization_seed=0)
    state = {k: t for k, t in (with_keys("fc", "n1") | change).items() if t is not None}
    with pytest.raises(RuntimeError, match=words) as caught:
        load_weights(module, state)
    assert isinstance(caught.value, sw.ShapewrightError)
    assert_holds(module, fresh(initialization_seed=0).state_dict())


def test_a_partial_load_when_asked_for():
    module = fresh()
    load_weights(module, {"fc.bias": torch.ones(4), "stray": torch.ones(1)}, strict=False)
    assert module["fc"].bias.tolist() == [1] * 4


@pytest.mark.parametrize("absent", ["nodes.n_head.weight", "nodes.n_tokens.weight"])
def test_either_key_of_a_tied_tensor_is_enough(absent):
    state = built("transformer", initialization_seed=1).state_dict()
    load_weights(module := built("transformer"), {k: t for k, t in state.items() if k != absent})
    assert_holds(module, state)


def test_weights_as_an_option_of_the_build():
    state = with_keys("nodes.n_fc", "nodes.n_n1")
    assert_holds(fresh(weights=state), state)


@pytest.mark.parametrize("key_map", ["nodes.", {"nodes.": None}])
def test_a_key_map_of_another_form_is_refused(key_map):
    with pytest.raises(sw.ShapewrightError, match="key_map must map prefixes"):
        load_weights(fresh(), fresh().state_dict(), key_map=key_map)


def test_a_key_map_must_give_names():
    with pytest.raises(sw.ShapewrightError, match="string or None, but gave 3 for"):
        load_weights(fresh(), by_hand().state_dict(), key_map=lambda key: 3)
