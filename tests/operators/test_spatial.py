"""Pooling, resampling and the blocks of image models, against plain PyTorch."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from support.backends import assert_gives, assert_matches, plan_of, random_inputs, random_state

import shapewright as sw

SIGNAL, IMAGE, VOLUME = ("B", 2, 9), ("B", 4, 7, 6), ("B", 2, 4, 5, 6)
KINDS = [("1d", "1d", SIGNAL), ("", "2d", IMAGE), ("3d", "3d", VOLUME)]


@pytest.mark.parametrize(("ours", "theirs", "shape"), KINDS)
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "ceil"),
    [(2, 0, 0, False), (3, 2, 1, False), (3, 2, 0, True), (2, 3, 1, True), (3, 2, 1, True)],
)
def test_pools(ours, theirs, shape, kernel, stride, padding, ceil):
    given = f"{ours}(x, {kernel}, stride={stride}, padding={padding}, ceil_mode={ceil}"
    source = (
        f"concat(max_pool{given}), avg_pool{given}), avg_pool{given}, count_include_pad=False))"
    )
    largest, mean = (getattr(F, name + theirs) for name in ("max_pool", "avg_pool"))

    def reference(_, x):
        window = (x, kernel, stride or kernel, padding)
        parts = [largest(*window, 1, ceil), mean(*window, ceil, True), mean(*window, ceil, False)]
        return torch.cat(parts, 1)

    assert_matches(reference, source, shape)


def test_a_pool_with_a_window_for_each_axis():
    assert_matches(
        lambda _, x: F.max_pool2d(x, (3, 2), (3, 1), (1, 0)),
        "max_pool((3, 2), stride=(0, 1), padding=(1, 0))",
        ("B", 2, "H", "W"),
    )


@pytest.mark.parametrize(
    ("source", "signal", "expected"),
    [
        ("max_pool1d(2, stride=2, padding=1, ceil_mode=True)", [1, 2, 3, 4, 5], [1, 3, 5]),
        ("max_pool1d(2)", [math.nan, 1, 2, math.nan, 3, -math.inf], [math.nan, math.nan, 3]),
        ("max_pool1d(3, stride=1, padding=1)", [-3, -2, -math.inf], [-2, -2, -2]),
        ('max_pool1d(3, stride=2, padding="same")', [-1, -2, -3, -4], [-1, -3]),
        ('max_pool1d(3, stride=2, padding="same")', [-1, -2, -3, -4, -5], [-1, -2, -4]),
        ('avg_pool1d(3, stride=2, padding="same")', [3, 6, 9, 12], [6, 7]),
        ('avg_pool1d(3, stride=2, padding="same", count_include_pad=False)', [3, 6, 9, 1], [6, 5]),
        ("avg_pool1d(2)", [math.inf, 1, 2, 4], [math.inf, 3]),
        ("adaptive_avg_pool1d(2)", [math.nan, 1, 3], [math.nan, 2]),
    ],
)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_values_at_the_edges(source, signal, expected, is_symbolic):
    plan = plan_of(source, ("B", 1, "T" if is_symbolic else len(signal)))
    assert_gives([[expected]], plan, {}, [[signal]])


def test_a_volume_may_be_smaller_than_a_window_that_overhangs():
    plan = plan_of("avg_pool3d(3, stride=2, ceil_mode=True)", ("B", 1, 2, 2, 2))
    assert_gives([[[[[3.5]]]]], plan, {}, np.arange(8).reshape(1, 1, 2, 2, 2))


@pytest.mark.parametrize(("ours", "theirs", "shape"), KINDS)
@pytest.mark.parametrize("size", [1, 3, 7])
def test_adaptive_pools(ours, theirs, shape, size):
    pool = getattr(F, f"adaptive_avg_pool{theirs}")
    assert_matches(lambda _, x: pool(x, size), f"adaptive_avg_pool{ours}({size})", shape)


@pytest.mark.parametrize("length", [5, 18, 33, 50])
def test_an_adaptive_pool_with_many_outputs(length):
    assert_matches(
        lambda _, x: F.adaptive_avg_pool1d(x, 17),
        "adaptive_avg_pool1d(17)",
        ("B", 2, "T"),
        sizes={"T": length},
    )


@pytest.mark.parametrize(("ours", "theirs", "shape"), KINDS)
def test_global_pools(ours, theirs, shape):
    pool = getattr(F, f"adaptive_avg_pool{theirs}")
    assert_matches(lambda _, x: pool(x, 1).flatten(1), f"global_avg_pool{ours}()", shape)


MODES = [("nearest", None), *itertools.product(("bilinear", "bicubic"), (False, True))]


@pytest.mark.parametrize(("mode", "align"), MODES)
@pytest.mark.parametrize(("factor", "height"), [(1, 3), (2, 1), (3, 4)])
def test_upsample(mode, align, factor, height):
    assert_matches(
        lambda _, x: F.interpolate(x, scale_factor=factor, mode=mode, align_corners=align),
        f"upsample({factor}, mode={mode!r}, align_corners={bool(align)})",
        ("B", 2, "H", 5),
        sizes={"H": height},
    )


@pytest.mark.parametrize(
    ("mode", "align", "shape", "size"),
    [
        *((mode, align, ("B", 2, "H", "W"), (9, 4)) for mode, align in MODES),
        ("bilinear", True, IMAGE, (1, 6)),
        ("nearest", None, SIGNAL, (4,)),
        ("linear", False, SIGNAL, (20,)),
        ("nearest", None, VOLUME, (8, 3, 7)),
        ("trilinear", True, VOLUME, (3, 10, 4)),
    ],
)
def test_resize(mode, align, shape, size):
    assert_matches(
        lambda _, x: F.interpolate(x, size, mode=mode, align_corners=align),
        f"resize({size}, mode={mode!r}, align_corners={bool(align)})",
        shape,
    )


@pytest.mark.parametrize("target", ["", "x.shape[2], x.shape[3]"])
def test_resize_to_a_size_that_varies(target):
    assert_matches(
        lambda _, x: x + F.interpolate(F.avg_pool2d(x, 2), x.shape[2:], mode="bilinear"),
        f'small = avg_pool(2)\nadd(x, resize(small, {target}{"," * bool(target)} mode="bilinear"))',
        ("B", 2, "H", "W"),
        sizes={"H": 5, "W": 6},
    )


def test_pixel_shuffle():
    assert_matches(lambda _, x: F.pixel_shuffle(x, 3), "pixel_shuffle(3)", ("B", 18, "H", "W"))


def test_coordinate_grid():
    identity = torch.eye(2, 3).expand(2, 2, 3)
    expected = F.affine_grid(identity, (2, 1, 3, 5), align_corners=True)
    plan = plan_of("coordinate_grid(3, 5)", ("B", 4), input_dtype="int64")
    assert_gives(expected, plan, random_state(plan), random_inputs(plan, B=2))
    assert torch.allclose(sw.torch.build(plan).state_dict()["nodes.n_n0.grid"], expected[:1])


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(mode, padding, align):
    source = f"grid_sample(x, grid, mode={mode!r}, padding_mode={padding!r}, align_corners={align})"
    plan = plan_of(source, {"x": ("B", 3, "H", 5), "grid": ("B", 4, 9, 2)})
    for height in (1, 4):
        inputs = random_inputs(plan, H=height)
        inputs["grid"] *= 2
        inputs["grid"][0, 0] = np.linspace(-1, 1, 9)[:, None]  # The ends, and ties for nearest.
        tensors = map(torch.from_numpy, inputs.values())
        assert_gives(F.grid_sample(*tensors, mode, padding, align), plan, {}, inputs)


def test_grid_sample_reads_nothing_for_points_far_outside():
    plan = plan_of("grid_sample(x, grid)", {"x": ("B", 1, 2, 2), "grid": ("B", 1, 3, 2)})
    grid = np.float32([[[[1e30, 0], [0, -1e30], [3, 3]]]])
    x = np.full((1, 1, 2, 2), np.nan, np.float32)
    assert_gives(np.zeros((1, 1, 1, 3)), plan, {}, {"x": x, "grid": grid})


def attend_to_pixels(state, x, mask=None):
    f, g, h = (
        F.conv2d(x, state[f"{name}_proj.weight"], state[f"{name}_proj.bias"]).flatten(2)
        for name in "fgh"
    )
    scores = f.mT @ g
    if mask is not None:
        scores = scores.masked_fill(~mask.flatten(1).unsqueeze(1), -math.inf)
    return x + state["gamma"] * (h @ scores.softmax(-1).mT).view_as(x)


def test_spatial_attention():
    assert_matches(attend_to_pixels, "spatial_attention(2)", IMAGE)


def test_spatial_attention_with_a_mask():
    source, dtypes = "spatial_attention(x, 2, mask=real)", {"real": "bool"}
    shapes = {"x": IMAGE, "real": ("B", 7, 6)}
    assert_matches(attend_to_pixels, source, shapes, input_dtype=dtypes)
    plan = plan_of(source, shapes, input_dtype=dtypes)
    inputs = random_inputs(plan)
    inputs["real"][:] = False
    assert_gives(inputs["x"], plan, random_state(plan), inputs)


def test_patch_embed():
    def reference(state, x):
        return F.linear(
            F.unfold(x, 3, stride=3).mT, state["proj.weight"].flatten(1), state["proj.bias"]
        )

    assert_matches(reference, "patch_embed(5, 3)", ("B", 2, "H", "W"), sizes={"H": 6, "W": 9})


@pytest.mark.parametrize(
    ("kind", "norm", "activation", "width", "stride"),
    [
        ("basic", "batch_norm", "relu", 4, 1),
        ("basic", "group_norm", "gelu", 4, 2),
        ("basic", "none", "silu", 6, 1),
        ("bottleneck", "batch_norm", "silu", 8, 2),
        ("bottleneck", "group_norm", "relu", 8, 1),
        ("bottleneck", "none", "gelu", 3, 3),
    ],
)
def test_resblock(kind, norm, activation, width, stride):
    def reference(state, x):
        def stage(x, conv, name, stride=1):
            weight = state[f"{conv}.weight"]
            y = F.conv2d(x, weight, state.get(f"{conv}.bias"), stride, weight.shape[2] // 2)
            affine = state.get(f"{name}.weight"), state.get(f"{name}.bias")
            if norm == "batch_norm":
                running = state[f"{name}.running_mean"], state[f"{name}.running_var"]
                return F.batch_norm(y, *running, *affine)
            return F.group_norm(y, 2, *affine) if norm == "group_norm" else y

        act = getattr(F, activation)
        if kind == "basic":
            y = stage(act(stage(x, "conv1", "norm1", stride)), "conv2", "norm2")
        else:
            y = act(stage(act(stage(x, "conv1", "norm1")), "conv2", "norm2", stride))
            y = stage(y, "conv3", "norm3")
        is_same = (width, stride) == (4, 1)
        return act(y + (x if is_same else stage(x, "shortcut.0", "shortcut.1", stride)))

    options = f"stride={stride}, kind={kind!r}, norm={norm!r}, activation={activation!r}, groups=2"
    assert_matches(reference, f"resblock({width}, {options})", IMAGE)


@pytest.mark.parametrize(
    ("source", "shape", "output", "solved"),
    [
        ("upsample(3)", ("B", "?", "?", "?"), ("B", 2, 6, 9), (2, 2, 3)),
        ("pixel_shuffle(2)", ("B", "?", "?", "?"), ("B", 3, 4, 6), (12, 2, 3)),
        ("patch_embed(8, 4)", ("B", 3, 8, "?"), ("B", 6, 8), (3, 8, 12)),
        ("avg_pool(3, stride=1)", ("B", "?", "?", "?"), ("B", 2, 4, 5), (2, 6, 7)),
        ("spatial_attention(2)", ("B", "?", "?", "?"), ("B", 4, 3, 2), (4, 3, 2)),
        ("resize(5)", ("B", "?", 2, 3), ("B", 4, 5, 5), (4, 2, 3)),
    ],
)
def test_the_input_is_solved_from_the_result(source, shape, output, solved):
    assert plan_of(source, shape, output).input_shape[1:] == solved


@pytest.mark.parametrize(
    ("source", "shape", "output", "code"),
    [
        ("max_pool(3, padding=2)", IMAGE, None, "E_ARGUMENT"),
        ("avg_pool3d(3, padding=(0, 0, 2))", VOLUME, None, "E_ARGUMENT"),
        ('avg_pool(3, padding="same", ceil_mode=True)', IMAGE, None, "E_ARGUMENT"),
        ("avg_pool(7)", IMAGE, None, "E_CONSTRAINT"),
        ("max_pool1d(2)", IMAGE, None, "E_CONSTRAINT"),
        ("max_pool(2)", ("B", 1, "?", 4), ("B", 1, 2, 2), "E_AMBIGUOUS"),
        ("adaptive_avg_pool(2)", ("B", 1, "?", 4), ("B", 1, 2, 2), "E_AMBIGUOUS"),
        ("adaptive_avg_pool()", ("B", 1, "H", 4), ("B", 1, "H", 2), "E_CONSTRAINT"),
        ("upsample(align_corners=True)", IMAGE, None, "E_ARGUMENT"),
        ("upsample(2)", ("B", 1, "?", 2), ("B", 1, 5, 4), "E_CONSTRAINT"),
        ("resize(3)", ("B", 4), None, "E_CONSTRAINT"),
        ("resize(3, 3)", SIGNAL, None, "E_CONSTRAINT"),
        ('resize(3, mode="bilinear")', SIGNAL, None, "E_CONSTRAINT"),
        ('resize(3, 3, mode="trilinear")', IMAGE, None, "E_ARGUMENT"),
        ("resize(3, 3, 3, 3)", VOLUME, None, "E_ARGUMENT"),
        ("resize()", IMAGE, None, "E_AMBIGUOUS"),
        ("pixel_shuffle(3)", IMAGE, None, "E_CONSTRAINT"),
        ("coordinate_grid(1, 4)", IMAGE, None, "E_ARGUMENT"),
        ("grid_sample(x, x)", IMAGE, None, "E_CONSTRAINT"),
        ("spatial_attention()", IMAGE, None, "E_CONSTRAINT"),
        ("spatial_attention(1)", ("B", "C", 2, 2), None, "E_CONSTRAINT"),
        ("patch_embed(8, 2)", IMAGE, None, "E_CONSTRAINT"),
        (
            'resblock(8, kind="bottleneck", norm="group_norm", groups=4)',
            IMAGE,
            None,
            "E_CONSTRAINT",
        ),
    ],
)
def test_refusals(source, shape, output, code):
    with pytest.raises(sw.ShapewrightError) as caught:
        plan_of(source, shape, output)
    assert caught.value.code == code
