"""The table, the profile, the difference of two plans and the Mermaid chart."""

import json
import re

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import shapewright as sw
from shapewright.torch import build

MLP = "linear(4)\nrelu()\nlinear(3)"


def vector(source, **options):
    return sw.resolve(source, input_shape=("B", 2), **options)


def test_hndls_attributes():
    plan = vector('h = linear(name="fc")\npad(1, 1)', output_shape=("B", 10))
    node = plan.nodes[0]
    assert (plan.input_shape, plan.output_shape, plan.dtype) == (("B", 2), ("B", 10), "float32")
    assert plan.inputs["x"]["shape"] == ("B", 2)
    assert plan.outputs["output"]["ref"] == plan.output_ref == "node:n1/out"
    assert (node.id, node.op, node.outputs) == ("fc", "linear@1", ("out",))
    assert node.inputs == {"x": "input:x"}
    assert node.args == {"out_features": 8, "in_features": 2, "bias": True, "spectral_norm": False}
    assert (node.input_shapes, node.output_shapes) == ({"x": ("B", 2)}, {"out": ("B", 8)})
    assert (node.source["line"], node.source["binding"]) == (1, "h")
    assert node.initialization == {"kind": "torch_default@1", "overrides": {}}
    assert node.trainability == {"default": None, "overrides": {}}
    assert "out_features=8 (inferred)" in plan.describe()


def test_a_graph_that_is_no_chain_names_its_sources():
    assert str(vector("a, b = split(1)\nadd(a, b)")).splitlines()[1:] == [
        "index  name  operation  input shapes        output shapes              from",
        "0      n0    split      x=[B, 2]            first=[B, 1], rest=[B, 1]  x=x",
        "1      n1    add        a=[B, 1], b=[B, 1]  out=[B, 1]                 "
        "a=n0.first, b=n0.rest",
    ]


def test_flops_and_parameters_are_those_that_pytorch_counts():
    source = "conv(4, kernel_size=3, stride=2)\nresblock(8)\nglobal_avg_pool()\nlinear(5)"
    plan = sw.resolve(source, input_shape=("B", 3, "H", "W"))
    module, profile = build(plan).eval(), plan.profile(2, H=9, W=12)
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(2, 3, 9, 12))
    assert profile.forward_flops == counter.get_total_flops()
    assert profile.training_flops == 3 * profile.forward_flops
    assert profile.total_parameters == sum(each.numel() for each in module.parameters())
    assert profile["n3"].total_parameters == 45
    assert json.loads(json.dumps(profile.to_dict()))["sizes"] == {"B": 2, "H": 9, "W": 12}


def test_the_peak_counts_what_a_skip_keeps_alive():
    assert vector("linear(8)\nrelu()\nlinear(2)").profile().peak_activation_bytes == 16 * 4
    assert vector("linear(8)\nrelu()\nx + linear()").profile(3).peak_activation_bytes == 3 * 18 * 4


def test_experts_ties_and_the_cache():
    source = 'embedding(9, 8, name="e")\nattention(2)\nmoe(4, 2, 8)\n'
    source += 'linear(bias=False, tie={"weight": "e.weight"})'
    plan = sw.resolve(source, input_shape=("B", "T"), input_dtype="int64")
    profile = plan.profile(2, {"x": 5})
    assert profile == plan.profile(2, 5) == plan.profile(B=2, T=5)
    assert profile.total_parameters == plan.parameter_count
    assert profile["n3"].total_parameters == 0
    assert profile.total_parameters - profile.active_parameters == 2 * 2 * (8 * 8 + 8)
    assert profile.kv_cache_bytes == 2 * (2 * 5 * 8) * 4


def test_a_size_that_is_not_given_is_the_nearest_that_works_and_is_shown():
    plan = sw.resolve("pos_embed(50)", input_shape=("B", "T", 4))
    assert plan.profile().summary().startswith("Profile at B=1, T=50\n")
    for options in {"T": 51}, {"batch_size": 0}, {"S": 3}:
        with pytest.raises(sw.ShapewrightError):
            plan.profile(**options)


def test_diff():
    diff = vector(MLP).diff(vector("linear(5)\ntanh()\nlinear(3)\nrelu()"))
    assert (diff.added_nodes, diff.removed_nodes, diff.identical) == (("n3",), (), False)
    assert diff.modified_nodes["n1"]["op"] == ("relu@1", "tanh@1")
    assert diff.shape_deltas == dict.fromkeys(["n0", "n1"], (("B", 4), ("B", 5)))
    assert (diff.param_delta, diff.flop_delta) == (6, 10)
    assert "~ n0: out_features 4 -> 5; out [B, 4] -> [B, 5]" in diff.summary().splitlines()
    assert vector(MLP).diff(vector(f"# the same\n{MLP}")).identical
    assert "dtype float32 -> float16" in vector(MLP).diff(vector(MLP, dtype="float16")).summary()


def test_diff_names_a_changed_default():
    old, new = (sw.resolve(f"input(a=[B, 3], b=[B, 3] or {k})\na + b") for k in (1, 2))
    assert old.diff(new).summary().splitlines()[0] == "~ defaults.b 1 -> 2"


def test_mermaid():
    plan = vector('a, b = split(1, name="end")\nadd(a, b)')
    assert plan.to_mermaid().splitlines()[4:] == [
        '    n_end["end: split<br/>[B, 2] → first:[B, 1], rest:[B, 1]"]',
        '    n_n1["n1: add<br/>a:[B, 1], b:[B, 1] → [B, 1]"]',
        "    subgraph Outputs",
        '        out_output["output<br/>[B, 1]"]',
        "    end",
        "    in_x --> n_end",
        '    n_end -->|"first"| n_n1',
        '    n_end -->|"rest"| n_n1',
        "    n_n1 --> out_output",
    ]


def test_mermaid_labels_hold_no_markup():
    chart = sw.resolve('flatten(name="a__b__")', input_shape=("B", 2, "_H_", "W")).to_mermaid()
    label = re.search(r'n_a__b__\["(.*)"\]', chart)[1]
    assert not re.search(r"\*|__|[ \[]_", label)
    shown = re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label)
    assert shown == "a__b__: flatten<br/>[B, 2, _H_, W] → [B, 2*W*_H_]"


def test_the_decoding_state_also_has_hndls_name():
    profile = sw.resolve("attention(2)", input_shape=("B", 8, 64)).profile(batch_size=2)
    assert profile.state_bytes == profile["n0"].state_bytes == 2 * 2 * 8 * 64 * 4
