"""Calling a module, looking inside it, and feeding it a sequence in parts."""

import copy

import pytest
import torch
from support.torch_networks import sample
from torch.testing import assert_close

import shapewright as sw
from shapewright.torch import InferenceCache, build, network

X = torch.ones(2, 3)


def two_by_two():
    shapes = ("B", 3), ("B", 3)
    return network(
        "total = add(a, b)\ngap = sub(a, b)",
        input_shape=dict(zip("ab", shapes, strict=True)),
        output_shape=dict(zip(("total", "gap"), shapes, strict=True)),
    )


def test_inputs_go_by_position_or_name_and_several_outputs_are_a_dict():
    module, expected = two_by_two(), {"total": 3 * X, "gap": X}
    for result in (module(2 * X, X), module(2 * X, b=X), module(b=X, a=2 * X)):
        assert_close(result, expected)


def test_keywords_give_a_dict_only_from_a_graph_module():
    module = network("relu()", input_shape=("B", 3))
    assert_close(module(x=X), X)
    assert_close(build(module.plan)(x=X), {"output": X})


@pytest.mark.parametrize(
    ("inputs", "named", "code", "words"),
    [
        ((X,), {}, "E_BINDING", "takes a"),
        ((X, X), {"b": X}, "E_BINDING", "takes a"),
        ((X, X.numpy()), {}, "E_RUNTIME", "must be a tensor"),
        ((X, X.double()), {}, "E_RUNTIME", "float32, not float64"),
        ((X, X[:, :2]), {}, "E_RUNTIME", "[2, 2]"),
        ((X, X[:1]), {}, "E_RUNTIME", "B"),
    ],
)
def test_a_bad_call_is_refused_even_after_a_good_one(inputs, named, code, words):
    module = two_by_two()
    module(X, X)
    with pytest.raises(sw.ShapewrightError) as caught:
        module(*inputs, **named)
    assert caught.value.code == code
    assert words in caught.value.message


def test_the_contract_follows_the_modules_dtype_and_device():
    module = network("linear(2)", input_shape=("B", 3))
    module(X)
    with pytest.raises(sw.ShapewrightError, match="must be cpu, not meta"):
        module(X.to("meta"))
    assert module.double()(X.double()).dtype == torch.float64
    with pytest.raises(sw.ShapewrightError, match="must be float64"):
        module(X)


def test_a_chain_has_positions_and_any_network_has_names():
    module = network('h = linear(4, name="fc")\nrelu()\nlinear(2)', input_shape=("B", 3))
    assert module["fc"] is module["h"] is module[0] is next(iter(module))
    assert (len(module), str(module)) == (3, str(module.plan))
    assert_close(module[1:](module[0](X)), module(X))
    with pytest.raises(TypeError, match="branches"):
        two_by_two()[0]


def test_a_cache_gives_the_results_of_the_whole_sequence():
    source = "embedding(11, 8)\nattention(2, causal=True)"
    module = network(source, input_shape=("B", "T"), input_dtype="int64")
    ids, cache = sample("transformer", length=6), InferenceCache()
    for _ in range(2):
        parts = [module(part, cache=cache) for part in ids.split([3, 1, 2], 1)]
        assert_close(torch.cat(parts, 1), module(ids))
        cache.reset()


def test_a_cache_refuses_another_batch():
    source, cache = "embedding(11, 8)\nattention(2, causal=True)", InferenceCache()
    module = network(source, input_shape=("B", "T"), input_dtype="int64")
    module(sample("transformer"), cache=cache)
    with pytest.raises(sw.ShapewrightError, match="does not continue"):
        module(sample("transformer", batch=3), cache=cache)


def test_one_output_of_a_call_with_keywords_is_a_dict_with_its_tensors_attributes():
    module = build(sw.resolve("linear(2)", input_shape=("B", 3)))
    result = module(x=X)
    assert (list(result), result.shape) == (["output"], (2, 2))
    assert_close(result.sum(), module(X).sum())
    assert_close(copy.copy(result), {"output": module(X)})
    assert_close(torch.func.vmap(lambda x: module(x=x))(X[None])["output"][0], module(X))


def test_an_error_inside_a_layer_names_its_node():
    module = network('relu()\nresblock(2, name="block")', input_shape=("B", 2, 3, 3))
    next(module["block"].parameters()).data = torch.ones(1)
    with pytest.raises(RuntimeError) as caught:
        module(torch.ones(2, 2, 3, 3))
    note = "raised inside node 'block' (resblock, line 2, column 1), which takes x=[B, 2, 3, 3]"
    assert caught.value.__notes__ == [note]


def test_a_generated_layer_prints_its_arguments():
    module = network("scale(2.0); scale(3.0); linear(1)", input_shape=("B", 3))
    assert list(map(repr, copy.deepcopy(module))) == [
        "Scale(factor=2.0)",
        "Scale(factor=3.0)",
        repr(torch.nn.Linear(3, 1)),
    ]
