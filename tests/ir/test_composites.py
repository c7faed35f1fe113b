"""Each composite's decomposition and PyTorch spelling, against plain PyTorch."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support.composite_samples import SAMPLES
from support.traced import assert_both_give, assert_matches_torch, interpreted, placeholders, random

import shapewright.tensor as st
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import symbol
from shapewright.ir.composites import COMPOSITES, apply
from shapewright.ir.nodes import Op, post_order
from shapewright.plan.torch_source.spellings import SPELLINGS

B, T = symbol("B"), symbol("T")
SPECIAL = np.array([[math.nan, math.inf, -math.inf, 0, -0.0, 1e30, -1e30, 90, -90]], np.float32)


def test_every_composite_has_a_sample_and_a_row_in_pytorchs_table():
    ours = {
        name
        for name, declared in COMPOSITES.items()
        if declared.decomposition.__module__.startswith("shapewright.")
    }
    assert ours <= SAMPLES.keys()
    assert ours == SPELLINGS.keys()
    assert all(COMPOSITES[name].torch == (None, None) for name in ours)


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name):
    function, reference, *shapes = SAMPLES[name]
    arrays = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_matches_torch(function, reference, *arrays)
    nodes = post_order([function(*placeholders(arrays).values()).node])
    (node, *_) = (n for n in nodes if n.op is Op.COMPOSITE and n.attrs["name"] == name)
    assert apply(name, node.operands, node.attrs) is node


@pytest.mark.parametrize(
    "name",
    [
        "absolute",
        "clamp",
        "elu",
        "equal",
        "floor",
        "gelu_tanh",
        "hardsigmoid",
        "hardswish",
        "leaky_relu",
        "less_equal",
        "mish",
        "relu",
        "round_even",
        "sigmoid",
        "silu",
        "softmax",
        "softplus",
    ],
)
def test_nan_infinities_and_large_values_go_as_in_torch(name):
    function, reference, _ = SAMPLES[name]
    assert_matches_torch(function, reference, SPECIAL)


def test_convolutions_over_one_axis():
    x, bias = random(2, 4, 7), random(6)
    cases = itertools.product((1, 2, 4), (1, 2, 3), (1, 2), ((0, 0), (2, 0), (1, 1), (0, 3)))
    for size, stride, dilation, padding in cases:
        options = {"stride": (stride,), "padding": padding, "dilation": (dilation,), "groups": 2}
        weight, transposed = random(6, 2, size), random(4, 3, size)
        tx, tw, tt, tb = map(torch.from_numpy, (x, weight, transposed, bias))
        expected = F.conv1d(F.pad(tx, padding), tw, tb, stride, 0, dilation, 2)
        shapes = [(B, 4, T), weight.shape, bias.shape]
        assert_both_give(
            expected, lambda *t, o=options: st.conv(*t, **o), x, weight, bias, shapes=shapes
        )
        extra = stride - 1
        whole = F.conv_transpose1d(tx, tt, tb, stride, 0, extra, 2, dilation)
        assert_both_give(
            whole[..., padding[0] : whole.shape[2] - padding[1]],
            lambda *t, o=options, e=extra: st.conv_transpose(*t, output_padding=(e,), **o),
            *(x, transposed, bias),
            shapes=[(B, 4, T), transposed.shape, bias.shape],
        )


def test_convolutions_over_three_axes():
    options = {"stride": (2, 1, 3), "padding": (1, 1, 0, 0, 1, 1), "dilation": (1, 2, 1)}
    x, weight = random(1, 2, 4, 5, 4), random(2, 2, 3, 2, 2)
    assert_matches_torch(
        lambda x, w: st.conv_transpose(
            st.conv(x, w, **options), w, output_padding=(1, 0, 2), **options
        ),
        lambda x, w: F.conv_transpose3d(
            F.conv3d(x, w, None, (2, 1, 3), (1, 0, 1), (1, 2, 1)),
            *(w, None, (2, 1, 3), (1, 0, 1), (1, 0, 2), 1, (1, 2, 1)),
        ),
        *(x, weight),
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pools(ceil_mode):
    for length, size, stride in itertools.product((5, 6), (2, 3), (1, 2, 4)):
        for padding, counted in ((0, True), (1, True), (1, False)):
            x, theirs = random(2, 3, length), (size, stride, padding)
            ours = {"size": (size,), "stride": (stride,), "padding": (padding,) * 2}
            ours["ceil_mode"] = ceil_mode
            tx = torch.from_numpy(x)
            assert_both_give(
                F.max_pool1d(tx, *theirs, 1, ceil_mode)
                + F.avg_pool1d(tx, *theirs, ceil_mode, counted),
                lambda x, o=ours, c=counted: (
                    st.max_pool(x, **o) + st.avg_pool(x, **o, count_include_pad=c)
                ),
                x,
                shapes=[(B, 3, T)],
            )


def test_pools_with_one_sided_padding():
    x, options = np.float32([[[1, 2, 3, 4]]]), {"size": (2,), "stride": (2,), "padding": (1, 0)}
    assert_both_give([[[1.0, 3.0]]], lambda x: st.max_pool(x, **options), x)
    assert_both_give([[[0.5, 2.5]]], lambda x: st.avg_pool(x, **options), x)


@pytest.mark.parametrize("size", [1, 3, 4, 11])
def test_adaptive_pool_of_any_length(size):
    assert_matches_torch(
        lambda x: st.adaptive_avg_pool(x, size=(size,)),
        lambda x: F.adaptive_avg_pool1d(x, size),
        random(2, 3, 8),
        shapes=[(B, 3, T)],
    )


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pad_edges(mode):
    assert_matches_torch(
        lambda x: st.pad_edges(x, padding=(3, 1, 2, 2), mode=mode),
        lambda x: F.pad(x, (2, 2, 3, 1), mode),
        random(2, 2, 4, 3),
        shapes=[(B, 2, T, 3)],
    )


@pytest.mark.parametrize("size", [(12, 10), (7, 2), (1, 5), (3 * T, 10)])
@pytest.mark.parametrize(
    ("mode", "align"),
    [("nearest", None), *itertools.product(("bilinear", "bicubic"), (False, True))],
)
def test_resize(size, mode, align):
    is_symbolic = size[0] == 3 * T
    assert_matches_torch(
        lambda x: st.resize(x, size=size, mode=mode.removeprefix("bi"), align_corners=bool(align)),
        lambda x: F.interpolate(
            x, (12, 10) if is_symbolic else size, mode=mode, align_corners=align
        ),
        random(2, 2, 4, 5),
        shapes=[(B, 2, T if is_symbolic else 4, 5)],
    )


def plain_attention(q, k, v, bias, mask, causal, window, softcap):
    scores = q @ k.repeat_interleave(2, 1).mT * 0.7
    scores = (torch.tanh(scores / softcap) * softcap if softcap else scores) + bias
    behind = torch.arange(k.shape[2])[-q.shape[2] :, None] - torch.arange(k.shape[2])
    allowed = mask & ((behind >= 0) | (not causal)) & ((behind.abs() < window) | (not window))
    weights = scores.masked_fill(~allowed, -math.inf).softmax(-1).nan_to_num()
    return weights @ v.repeat_interleave(2, 1)


@pytest.mark.parametrize("queries", [2, 5])
def test_attention_with_every_combination_of_options(queries):
    q, k, v = random(2, 4, queries, 3), random(2, 2, 5, 3), random(2, 2, 5, 6)
    bias, mask = random(4, queries, 5), random(2, 1, 1, 5) > 0
    mask[0] = False
    switches = itertools.product((0, 1), (0, 1), (False, True), (0, 2), (0.0, 1.5))
    for has_bias, has_mask, causal, window, softcap in switches:
        options = {"causal": causal, "window": window, "softcap": softcap}
        given = map(torch.from_numpy, (q, k, v, bias * has_bias, mask | (not has_mask)))

        def ours(q, k, v, bias, mask, used=(has_bias, has_mask), options=options):
            bias, mask = bias if used[0] else None, mask if used[1] else None
            return st.attention(q, k, v, bias, mask, scale=0.7, **options)

        assert_both_give(plain_attention(*given, **options), ours, q, k, v, bias, mask)


def test_layer_norm_is_exact_far_from_zero():
    x = np.float32([[30000, 30002, 30004]])
    assert_both_give([[-1.22474, 0, 1.22474]], lambda x: st.layer_norm(x, eps=1e-5), x)


def test_batch_norm_without_statistics_uses_the_batch():
    assert_matches_torch(
        lambda x, weight: st.batch_norm(x, weight=weight, eps=0.1),
        lambda x, weight: F.batch_norm(x, None, None, weight, training=True, eps=0.1),
        *(random(3, 4, 2), random(4)),
    )


def test_top_k_takes_distinct_positions_among_equals():
    x = np.float32([[-math.inf, 1, -math.inf, 1], [0, math.nan, 2, 0]])
    assert interpreted(lambda x: st.top_k(x, k=4), x).tolist() == [[1, 3, 0, 2], [1, 2, 0, 3]]


@pytest.mark.parametrize(
    ("name", "count", "attrs", "complaint"),
    [
        ("nothing", 1, {}, "no composite named"),
        ("relu", 2, {}, "too many"),
        ("relu", 1, {"slope": 1}, "slope"),
        ("softmax", 1, {}, "axis"),
        ("softmax", 1, {"axis": 1.5}, "axis must be int"),
        ("softmax", 1, {"axis": 3}, "no axis 3"),
        ("linear", 2, {"omitted": (0,)}, "x must be a tensor"),
        ("linear", 2, {"omitted": (9,)}, "can't be omitted"),
        ("running_counts", 1, {"entries": 2}, "not a vector"),
        ("matmul", 2, {}, "can't multiply"),
        ("group_norm", 1, {"groups": 2, "eps": 1}, "can't arrange"),
        ("convert", 1, {"to": "f(x)"}, "to must be str"),
        ("max_pool", 1, {"size": (2,), "stride": (0,), "padding": (0, 0)}, "stride"),
        ("conv", 2, {"stride": (1,), "padding": (0,), "dilation": (1,)}, "padding"),
    ],
)
def test_bad_arguments_are_refused(name, count, attrs, complaint):
    with pytest.raises(ShapewrightError, match=complaint):
        apply(name, [st.placeholder("x", (2, 3, 4)).node] * count, attrs)


def test_a_causal_convolution_needs_a_fixed_number_of_channels():
    channels = symbol("C")
    x, weight = st.placeholder("x", (2, 5, channels)), st.placeholder("w", (channels, 1, 3))
    with pytest.raises(ShapewrightError, match="fixed number of channels"):
        apply("causal_conv", [x.node, weight.node], {})


@pytest.mark.parametrize(
    ("name", "count", "attrs"),
    [("attention", 3, {}), ("attention_gradient", 5, {}), ("attention_with_statistics", 3, {})],
)
def test_each_operand_of_attention_needs_four_axes(name, count, attrs):
    sound, flat = st.placeholder("x", (2, 2, 3, 1)).node, st.placeholder("y", (3, 1)).node
    apply(name, [sound] * count, {"scale": 1.0, **attrs})
    for place in range(count):
        operands = [flat if k == place else sound for k in range(count)]
        with pytest.raises(ShapewrightError, match="do not fit"):
            apply(name, operands, {"scale": 1.0, **attrs})
