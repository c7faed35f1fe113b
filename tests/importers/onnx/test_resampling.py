"""Resizing, sampling and Fourier transforms, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from support.extent import costly
from support.onnx_nodes import (
    Constant,
    assert_node_agrees,
    assert_same,
    node_model,
    peer_session,
    run_node,
)
from support.seeded import normal

from shapewright import ShapewrightError


def floats(*numbers):
    return Constant(numbers, np.float32)


@pytest.mark.parametrize(
    ("coordinates", "rounding", "wanted"),
    [
        ("half_pixel", "floor", [10, 10, 10, 20, 20, 30]),
        ("half_pixel", "ceil", [10, 20, 20, 30, 30, 30]),
        ("asymmetric", "floor", [10, 10, 20, 20, 30, 30]),
    ],
)
def test_nearest_cells_follow_both_modes(coordinates, rounding, wanted):
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    result = run_node("Resize", np.float32([[[10, 20, 30]]]), None, floats(1, 1, 2), **options)
    assert result.ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("mode", "coordinates", "scales", "attributes"),
    [
        ("nearest", "half_pixel", (2, 0.7), {}),
        ("nearest", "tf_half_pixel_for_nn", (1.5, 3), {"opset": 11, "nearest_mode": "floor"}),
        ("linear", "pytorch_half_pixel", (2, 0.15), {}),
        costly("linear", "half_pixel_symmetric", (1.3, 0.6), {}),
        costly("linear", "half_pixel", (0.4, 1.5), {"antialias": 1}),
        costly("cubic", "align_corners", (2, 0.75), {"cubic_coeff_a": -0.5, "exclude_outside": 1}),
    ],
)
def test_resize_at_free_sizes(mode, coordinates, scales, attributes):
    operands = normal(1, 2, 5, 10), floats(), floats(1, 1, *scales)
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, **attributes}
    assert_node_agrees("Resize", *operands, also=[[normal(2, 2, 8, 17)]], **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_oldest_resizes_count_from_the_corner(mode):
    x = normal(1, 2, 4, 6)
    assert_node_agrees("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    assert_node_agrees("Resize", x, floats(1, 1, 0.75, 2.5), mode=mode, opset=10)


def test_integers_are_picked():
    x, sizes = np.uint8([[250, 3, 9]]), Constant([2, 5])
    assert_node_agrees("Resize", x, None, None, sizes)


@pytest.mark.parametrize(
    ("mode", "dtype"), [("linear", np.uint8), ("cubic", np.int8), ("linear", np.int32)]
)
def test_interpolated_integers_are_rounded_and_saturate(mode, dtype):
    limits, rest = np.iinfo(dtype), (None, None, Constant([1, 1, 1, 13]))
    x = np.array([limits.max, limits.max, limits.min, 3, 9], dtype).reshape(1, 1, 1, 5)
    exact = run_node("Resize", x.astype(np.float64), *rest, mode=mode)
    wanted = exact.round().clip(limits.min, limits.max).astype(dtype)
    assert_same([run_node("Resize", x, *rest, mode=mode)], [wanted])


def test_grid_sample_of_a_volume():
    operands = normal(2, 2, 3, 4, 5), normal(2, 2, 3, 2, 3)
    assert_node_agrees("GridSample", *operands, padding_mode="reflection")


@pytest.mark.parametrize(("extents", "align_corners"), [((2, 3), 1), ((2, 3, 4), 0)])
def test_an_affine_grid_for_a_batch_of_one(extents, align_corners):
    def fed(batch):
        return [normal(batch, len(extents), len(extents) + 1), np.int64([batch, 1, *extents])]

    assert_node_agrees("AffineGrid", *fed(1), also=[fed(2)], align_corners=align_corners)


def test_a_lone_cell_of_an_aligned_grid_is_at_the_centre():
    theta = normal(1, 2, 3)
    grid = run_node("AffineGrid", theta, Constant([1, 1, 1, 1]), align_corners=1)
    assert_same([grid], [theta[None, None, :, :, 2]])


def test_deformed_taps_have_offsets_and_gains_by_group():
    operands = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 3, 4), normal(6)
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]}
    assert_node_agrees("DeformConv", *operands, normal(2, 12, 3, 4), **options)


BOXES = np.float32([[0, 0, 15, 13], [3.2, 1.5, 4, 9], [-4, 6, 25, 21], [5, 5, 5, 5]])


@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), costly(16, "avg"), costly(16, "max")])
def test_roi_align_samples_each_region_by_its_own_size(opset, mode):
    x, images = normal(2, 3, 7, 8), np.int64([1, 0, 1, 0])
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    also = [[x, BOXES[:2] / 2, images[:2]], [x, BOXES[:0], images[:0]]]
    assert_node_agrees("RoiAlign", x, BOXES, images, opset=opset, also=also, **options)


def test_max_roi_pool():
    rois = np.hstack([np.float32([[1], [0], [1], [0]]), BOXES])
    options = {"pooled_shape": [2, 3], "spatial_scale": 0.5}
    assert_node_agrees("MaxRoiPool", normal(2, 3, 7, 8), rois, **options)


@pytest.mark.parametrize("length", [7, 1200])
def test_transforms_of_real_signals_are_numpys(length):
    x, size = normal(2, 900, 1), Constant(length)
    wanted = np.fft.rfft(x[..., 0], length)
    spectrum = run_node("DFT", x, size, onesided=1, opset=17)
    assert_same([spectrum], [np.stack([wanted.real, wanted.imag], -1)])
    signal = run_node("DFT", spectrum, size, onesided=1, inverse=1)
    assert_same([signal], [np.fft.irfft(wanted, length)[..., None]])


def test_a_long_prime_transform_is_refused_by_name():
    with pytest.raises(ShapewrightError, match="prime factor over 4,096"):
        run_node("DFT", normal(1, 4099, 1))


def test_stft_at_free_lengths():
    operands = normal(2, 50, 1), Constant(4), Constant(normal(12))
    assert_node_agrees("STFT", *operands, also=[[normal(1, 77, 1)]])


@pytest.mark.parametrize(
    ("length", "bins"), [(16, [0, 8]), (1024, [0, 512]), (20, [0]), (800, [0])]
)
def test_real_bins_lie_on_onnx_runtimes_side_of_the_branch_cut(length, bins):
    x = normal(4, length, 1) / 10 + np.float32([1, -1, 2, -3])[:, None, None]
    model, feeds = node_model("DFT", x, opset=17, onesided=1)
    (wanted,), found = (
        peer_session(model).run(None, feeds),
        run_node("DFT", x, opset=17, onesided=1),
    )
    np.testing.assert_array_equal(np.sign(found[:, bins, 1]), np.sign(wanted[:, bins, 1]))


def test_mel_weights():
    numbers = *map(Constant, (20, 256, 16000)), Constant(20, "f"), Constant(7600, "f")
    assert_node_agrees("MelWeightMatrix", *numbers)
