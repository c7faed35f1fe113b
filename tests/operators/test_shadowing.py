"""A user's operator may take the name of a built-in one that HNDL lacks."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import shapewright as sw
from shapewright.operators import registry as registries
from shapewright.operators.names import FIRST_OPERATORS, HNDL_OPERATORS
from shapewright.plan.serialization.saving import artifact_digest_of

BUILTINS = sw.Registry.builtins()
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@sw.declare("shift", shape="x[B, D] -> out[B, D]", args=BUILTINS.get("shift").args)
def multiplies(args, x):
    """Has the key and the argument of the built-in one."""
    return x * next(iter(vars(args).values()))


(AMOUNT,) = multiplies.args
OWN = f"shift({AMOUNT}=3.0)"


def shadowing():
    (registry := sw.Registry.builtins()).add(multiplies)
    return registry


def resolved(source, registry=None):
    return sw.resolve(source, input_shape=X.shape, registry=registry)


def result_of(plan):
    return sw.compile(plan, threads=1)(X)


def declared(alias, **fields):
    return sw.declare(alias, shape="x[B, D] -> out[B, D]", **fields)(lambda args, x: -x)


def test_the_closed_lists_are_right():
    listing = Path(__file__).parents[1] / "conformance" / "language" / "operators.json"
    assert {
        each["name"] for each in json.loads(listing.read_bytes())["operators"]
    } == HNDL_OPERATORS
    assert set(BUILTINS.aliases) >= FIRST_OPERATORS


def test_only_a_name_that_hndl_lacks_can_be_taken_and_only_once():
    for alias in BUILTINS.aliases:
        registry, own = sw.Registry.builtins(), declared(alias)
        if alias not in HNDL_OPERATORS:
            assert registry.add(own) is registry.get(alias) is registry.by_identity(own.key)
            assert registry.aliases == BUILTINS.aliases
        with pytest.raises(sw.ShapewrightError, match="E_REGISTRY"):
            registry.add(declared(alias))


def test_an_identity_can_be_taken_alone():
    (registry := sw.Registry.builtins()).add(declared("mine", identity="exp"))
    loaded = sw.Plan.from_json(resolved("exp(); mine()", registry).to_json(), registry=registry)
    assert [node.operator.alias for node in loaded.nodes] == ["exp", "mine"]
    with pytest.raises(sw.ShapewrightError, match="already an operator conv2d@1"):
        registry.add(declared("other", identity="conv2d"))


def test_a_module_or_a_subgraph_shadows_too():
    registry = sw.Registry.builtins()
    registry.operator("slice", shape="x[B, D] -> out[B, D]", summary="As it is.")(
        type("Same", (nn.Identity,), {})
    )
    registry.subgraph("lstm", resolved("linear(5)"))
    assert resolved("lstm(); h = slice(); h[:, 1:]", registry).output_shape == (2, 4)


def test_calls_and_macros_get_the_users_and_tensor_syntax_the_built_in_one(tmp_path):
    registry = shadowing()
    plan = resolved(f"def f(h):\n    {OWN}\nf(x) + 3", registry)
    sw.compile(plan).save(tmp_path / "model.safetensors")
    loaded = sw.Plan.from_json(plan.to_json(), registry=pickle.loads(pickle.dumps(registry)))
    assert loaded.to_json() == plan.to_json()
    for each in plan, loaded, pickle.loads(pickle.dumps(plan)):
        np.testing.assert_array_equal(result_of(each), X * 3 + 3)
    model = sw.load(tmp_path / "model.safetensors", registry=registry)
    np.testing.assert_array_equal(model(X), X * 3 + 3)


def test_neither_is_run_from_the_others_cached_code():
    for registry, expected in (None, X + 3), (shadowing(), X * 3), (None, X + 3):
        np.testing.assert_array_equal(result_of(resolved(OWN, registry)), expected)


def test_a_saved_plan_keeps_the_operator_that_it_was_saved_with():
    plain, own = (resolved(OWN, registry).to_json() for registry in (None, shadowing()))
    assert not sw.Plan.from_json(plain, registry=shadowing()).has_custom_operators
    with pytest.raises(sw.ShapewrightError, match=r"E_STATE_VERSION.*custom operator 'shift@1'"):
        sw.Plan.from_json(own)


def test_a_plan_that_hndl_saved_means_the_users():
    document = json.loads(resolved(OWN).to_json())
    del document["format_version"]
    text = json.dumps(document | {"artifact_digest": artifact_digest_of(document)})
    assert sw.Plan.from_json(text, registry=shadowing()).nodes[0].operator is multiplies


def test_a_later_built_in_operator_does_not_capture_an_earlier_plan(monkeypatch):
    monkeypatch.setattr(registries, "FIRST_OPERATORS", HNDL_OPERATORS)
    earlier = resolved(OWN, shadowing()).to_json()
    assert "builtin" not in earlier
    assert sw.Plan.from_json(earlier, registry=shadowing()).has_custom_operators
    later = resolved(OWN).to_json()
    assert not sw.Plan.from_json(later, registry=shadowing()).has_custom_operators
