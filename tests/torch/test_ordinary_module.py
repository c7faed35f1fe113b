"""PyTorch's own tools treat a network as they would one written by hand."""

import copy
import io
import pickle
import subprocess
import sys

import onnxruntime
import pytest
import torch
from support.torch_networks import NETWORKS, built, gradients, sample
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

each_network = pytest.mark.parametrize("name", NETWORKS)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@each_network
@pytest.mark.parametrize(
    "duplicate", [lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded, copy.deepcopy]
)
def test_a_copy_is_equal_and_independent(name, duplicate):
    module, x = built(name).eval(), sample(name)
    expected, twin = module(x), duplicate(module)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
    assert_close(twin(x), expected, rtol=0, atol=0)
    assert str(twin) == str(module)
    assert sum(each.numel() for each in twin.parameters()) == module.plan.parameter_count


def test_a_pickle_loads_in_another_process(tmp_path):
    module, x = built("transformer").eval(), sample("transformer")
    torch.save((module, x, module(x)), tmp_path / "all.pt")
    script = (
        "import sys, torch; module, x, y = torch.load(sys.argv[1], weights_only=False);"
        "torch.testing.assert_close(module(x), y)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "all.pt"], check=True)


@each_network
def test_autocast(name):
    module, x = built(name), sample(name)
    with torch.autocast("cpu", torch.bfloat16):
        result = module(x)
    assert result.dtype == torch.bfloat16
    assert_close(result.float(), module(x), rtol=0.05, atol=0.1)
    assert {each.dtype for each in gradients(module, result)} == {torch.float32}


def test_autocast_lets_one_network_feed_another():
    module, x = built("convolutional"), sample("convolutional").bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert module(x).shape == (2, 3)
    with pytest.raises(ValueError, match="must be float32, not bfloat16"):
        module(x)


@pytest.mark.parametrize(
    "replace",
    [
        lambda module, layer: module.__setitem__("head", layer),
        lambda module, layer: module.__setitem__(-1, layer),
        lambda module, layer: module.set_submodule("nodes.n_head", layer),
    ],
)
def test_replacing_a_layer(replace):
    module, x = built("convolutional").eval(), sample("convolutional")
    features, head = module[:-1](x), nn.Linear(8, 5)
    module(x)
    replace(module, head)
    assert_close(module(x), head(features))
    assert module.state_dict()["nodes.n_head.weight"].shape == (5, 8)


def test_pruning():
    module, x = built("convolutional").eval(), sample("convolutional")
    layers = [(m, "weight") for m in module.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    assert len(layers) == 5
    before = module(x)
    prune.global_unstructured(layers, prune.L1Unstructured, amount=0.5)
    pruned = module(x)
    pruned.sum().backward()
    head = module["head"]
    assert not torch.allclose(pruned, before)
    assert not head.weight_orig.grad[head.weight_mask == 0].any()
    for layer, name in layers:
        prune.remove(layer, name)
    assert_close(module(x), pruned)
    assert module.state_dict().keys() == module.plan.state.keys()


def test_hooks_and_parametrizations():
    module, x, seen = built("convolutional").eval(), sample("convolutional"), []
    module["stem"].register_forward_hook(lambda *call: seen.append(call[2].shape))
    module.register_forward_hook(lambda *call: call[2] + 1)
    parametrize.register_parametrization(module["head"], "weight", nn.Threshold(9, 0))
    assert_close(module(x), (module["head"].bias + 1).expand(2, 3))
    assert seen == [(2, 4, 8, 8)]


def test_sync_batch_norm_conversion():
    module, x = built("convolutional").eval(), sample("convolutional")
    expected = module(x)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(module)
    kinds = [type(each) for each in converted.modules()]
    assert (kinds.count(nn.SyncBatchNorm), kinds.count(nn.BatchNorm2d)) == (4, 0)
    assert_close(converted(x), expected)


@each_network
def test_fx_tracing(name):
    module, x = built(name).eval(), sample(name, batch=3)
    assert_close(torch.fx.symbolic_trace(module)(x), module(x))


@each_network
def test_compiling_whole_before_any_eager_call(name):
    module, twin, x = built(name), built(name), sample(name)
    result = torch.compile(module, fullgraph=True, backend="aot_eager")(x)
    assert_close(result, expected := twin(x))
    assert_close(gradients(module, result), gradients(twin, expected))


def test_compiling_in_place_and_inside_another_module():
    x, expected = sample("transformer"), built("transformer")(sample("transformer"))
    module, graphs = built("transformer"), []
    module.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(module(x), expected)
    assert len(graphs) == 1
    outer = nn.Sequential(built("transformer"))
    assert_close(torch.compile(outer, fullgraph=True, backend="eager")(x), expected)


@each_network
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_onnx_export_keeps_sizes_variable(name, dynamo, tmp_path):
    module, path = built(name).eval(), tmp_path / "model.onnx"
    axes = {k: size for k, size in enumerate(module.plan.input_shape) if isinstance(size, str)}
    sizes = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    torch.onnx.export(
        module, (sample(name),), path, input_names=["x"], dynamo=dynamo, verbose=False, **sizes
    )
    session = onnxruntime.InferenceSession(path)
    for x in (sample(name, 1, 1), sample(name, 3, 7)):
        (result,) = session.run(None, {"x": x.numpy()})
        assert_close(torch.from_numpy(result), module(x), rtol=1e-4, atol=1e-4)


@each_network
@pytest.mark.parametrize("training", [False, True])
def test_an_empty_batch(name, training):
    module = built(name).train(training)
    result = module(sample(name, batch=0))
    assert result.shape == (0, *module(sample(name)).shape[1:])
    result.sum().backward()
    assert not any(each.grad.any() for each in module.parameters())


@each_network
def test_per_sample_gradients(name):
    module, x = built(name).eval(), sample(name)

    def loss(parameters, one):
        return torch.func.functional_call(module, parameters, one[None]).square().mean()

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(module.named_parameters()), x)
    assert_close([each[1] for each in found.values()], gradients(module, module(x[1:])))


@each_network
def test_building_on_the_meta_device_and_filling_later(name):
    module, source, x = built(name, device="meta"), built(name).eval(), sample(name)
    assert all(each.is_meta for each in module.state_dict().values())
    assert module(x.to("meta")).shape == source(x).shape
    module.load_state_dict(source.state_dict(), assign=True)
    assert_close(module.eval()(x), source(x))
