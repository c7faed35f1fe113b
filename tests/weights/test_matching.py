import pickle

import numpy as np
import pytest
import torch

import shapewright as sw
from shapewright.torch import build
from shapewright.weights import load_into, load_state

TIED = sw.resolve(
    'embedding(5, 2, name="e")\nlinear(bias=False, tie={"weight": "e.weight"}, name="head")',
    input_shape=("B", 1),
    input_dtype="int64",
)
TABLE = np.arange(10, dtype=np.float32).reshape(5, 2)
FUSED = """
def pair(h):
    return concat(linear(h, 2, name="a"), linear(h, 3, name="b"))
for _ in range(2):
    x = pair(x, name="p")
#map [model.]layers.{i}.mask -> _  # not learnt
#map [model.]layers.{i}.ab.* -> p{i}_a.*, p{i}_b.* (transpose)
"""


def fused_checkpoint():
    weight, bias = np.arange(25.0).reshape(5, 5), np.arange(5.0)
    names = {"ab.weight": weight, "ab.bias": bias, "mask": np.ones(3, bool)}
    return {f"{p}.{n}": a for p in ("layers.0", "model.layers.1") for n, a in names.items()}


def refusal(plan, weights, **options):
    with pytest.raises(sw.ShapewrightError) as caught:
        load_state(plan, weights, **options)
    return str(caught.value)


def test_rules_rename_transpose_split_and_skip():
    plan = sw.resolve(FUSED, input_shape=("B", 5))
    for same in (plan, plan.bind(B=2), pickle.loads(pickle.dumps(plan))):
        state = load_state(same, fused_checkpoint())
        np.testing.assert_equal(state["nodes.n_p1_b.weight"], np.arange(25).reshape(5, 5).T[2:])
        np.testing.assert_equal(state["nodes.n_p0_a.bias"], [0, 1])
        assert all(a.flags.c_contiguous and a.dtype == np.float32 for a in state.values())


def test_rules_serve_the_torch_back_end():
    plan, x = sw.resolve(FUSED, input_shape=("B", 5)), torch.ones(1, 5)
    weight, bias = torch.arange(25.0).reshape(5, 5), torch.arange(5.0)
    module = load_into(build(plan), fused_checkpoint())
    torch.testing.assert_close(module(x), (x @ weight + bias) @ weight + bias)


@pytest.mark.parametrize("rows", [4, 6])
def test_a_split_must_come_out_even(rows):
    stored = fused_checkpoint() | {"layers.0.ab.bias": np.zeros(rows)}
    said = refusal(sw.resolve(FUSED, input_shape=("B", 5)), stored)
    assert f"nodes.n_p0_b.bias (from layers.0.ab.bias) is [3], but [{rows - 2}]" in said


def test_given_rules_can_reshape_and_drop_the_rest():
    stored = {"flat": np.arange(14.0)}
    state = load_state(TIED, stored, rules="#map flat -> e.weight, _ (reshape)")
    np.testing.assert_equal(state["nodes.n_e.weight"], TABLE)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("a b -> c", "not a mapping rule"),
        ("a -> e.weight (flip)", "optional or fallback, not flip"),
        ("a.{i} -> e.{j}", "{j} is not on the left"),
        ("*.* -> *", "may appear once"),
        ("a -> _, e.weight", "only the last target"),
        ("a -> f.weight", "sends it to nodes.n_f.weight, which does not exist"),
    ],
)
def test_faulty_rules(rule, said):
    assert said in refusal(TIED, {"a": TABLE}, rules=f"#map {rule}")


def test_a_comment_that_looks_like_a_rule_spoils_no_checkpoint_of_our_own():
    plan = sw.resolve("#map the pixels -> ten classes\nlinear(10)", input_shape=("B", 4))
    state = load_state(plan, seed=1)
    np.testing.assert_equal(load_state(plan, state), state)


@pytest.mark.parametrize("keys", [["e"], ["head"], ["e", "head"]])
def test_a_tied_tensor_may_be_stored_under_any_of_its_names(keys):
    stored = {f"nodes.n_{key}.weight": TABLE for key in keys}
    state = load_state(TIED, stored)
    assert state["nodes.n_e.weight"] is state["nodes.n_head.weight"]
    assert sw.compile(TIED, stored)(np.array([[1]])).ravel().tolist() == [3, 13, 23, 33, 43]


def test_tied_tensors_must_agree():
    stored = {"nodes.n_e.weight": TABLE, "nodes.n_head.weight": TABLE + 1}
    assert "differ, but in the network they are one tensor" in refusal(TIED, stored)


def test_whole_numbers_are_not_weights():
    assert "but int8 in the checkpoint" in refusal(TIED, {"nodes.n_e.weight": TABLE.astype("i1")})


def test_the_report_is_short_and_nothing_is_loaded():
    plan = sw.resolve("for _ in range(9):\n    linear(4, name='fc')", input_shape=("B", 3))
    stored = {key.replace("bias", "biass"): a for key, a in load_state(plan, seed=0).items()}
    stored["nodes.n_fc0.weight"] = stored["nodes.n_fc0.weight"].T
    said = refusal(plan, stored)
    assert "18 tensors: 9 missing, 9 unexpected and 1 mismatched" in said
    assert "missing: nodes.n_fc1.bias [4]; the checkpoint has nodes.n_fc1.biass [4]" in said
    assert "nodes.n_fc0.weight is [4, 3], but [3, 4] in the checkpoint; is it transposed?" in said
    assert len(said.splitlines()) <= 10
    module = build(plan)
    before = module["fc1"].weight.clone()
    with pytest.raises(sw.ShapewrightError):
        load_into(module, stored)
    assert torch.equal(module["fc1"].weight, before)


def test_only_what_is_not_learnt_may_be_absent():
    plan = sw.resolve("sinusoidal_embed(8)\nbatch_norm(name='bn')", input_shape=("B", 1))
    state = load_state(plan, seed=0)
    learnt = {k: a for k, a in state.items() if not k.endswith(("freqs", "tracked"))}
    np.testing.assert_equal(load_state(plan, learnt), state)
    del learnt["nodes.n_bn.running_var"]
    assert "missing: nodes.n_bn.running_var" in refusal(plan, learnt)


def test_seeds():
    first, again, other = (load_state(TIED, seed=seed) for seed in (1, np.int64(1), -1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["nodes.n_e.weight"], other["nodes.n_e.weight"])
    assert first["nodes.n_e.weight"] is first["nodes.n_head.weight"]
    assert "seed must be" in refusal(TIED, None, seed=1.5)


def test_rules_are_text_and_not_a_path(tmp_path):
    assert "rules must be text" in refusal(TIED, {}, rules=tmp_path)
