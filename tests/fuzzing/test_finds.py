"""Networks on which the fuzzer once found a fault."""

import pytest

import shapewright as sw
from fuzzing.comparing import Options, compare
from fuzzing.data import Data


def assert_agrees(source, calls, **options):
    assert compare(sw.resolve(source), calls, {}, Options(**options)) is None


def test_a_count_of_rows_whose_bounds_pass_64_bits():
    source = "input([B, 40, D, H, 8])\nconv3d(48, kernel_size=3)"
    assert_agrees(source, [{"B": 2, "D": 3, "H": 4}], target="neon", gradients=True)


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate"])
def test_the_gradient_of_a_margin_that_vanishes_at_some_sizes(mode):
    call = f"conv(2, kernel_size=2, stride=2, padding='same', padding_mode='{mode}')"
    assert_agrees(f"input([1, 2, 2, W])\n{call}", [{"W": 4}, {"W": 7}], gradients=True)


def test_a_norm_of_one_value_passes_no_gradient():
    source = "input([8, 16, W])\nlayer_norm(affine=False)\nscale(50.0)"
    assert_agrees(source, [{"W": 1}], gradients=True)


def test_a_band_whose_buffer_is_written_in_pieces():
    assert_agrees("input([1, 23, 13, 19])\nresize(size=(1, 6))", [{}], gradients=True)


@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
def test_a_sum_whose_length_is_known_only_modulo_the_lanes(target):
    source = "input([2, 16 * W + 3])\nsum(dim=1, keepdim=True)"
    plan, calls = sw.resolve(source), [{"W": 1}, {"W": 6}, {"W": 9}]
    assert compare(plan, calls, {"W": 20}, Options(target)) is None


def test_a_constant_that_a_free_batch_repeats_is_packed_once():
    source = "input([B, 16])\nconv(coordinate_grid(height=6, width=15), 1, kernel_size=1)"
    assert_agrees(source, [{"B": 1}, {"B": 5}], gradients=True)


def test_a_token_of_zeros_goes_to_the_first_experts():
    assert_agrees("input([1, 2, 4])\npad(0, 0, 1, 0)\nmoe(8, 3)", [{}])


def test_a_query_whose_scores_are_all_nan_gives_nan():
    assert_agrees("input([1, 2, 4])\nhopfield(3)", [{}], data=Data.NAN)
