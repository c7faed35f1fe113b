"""Networks on which the fuzzer once found a fault."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import shapewright as sw
from fuzzing.comparing import Options, compare
from fuzzing.data import Data
from shapewright import tensor


def assert_agrees(source, calls, **options):
    assert compare(sw.resolve(source), calls, {}, Options(**options)) is None


def test_a_count_of_rows_whose_bounds_pass_64_bits():
    source = "input([B, 40, D, H, 8])\nconv3d(48, kernel_size=3)"
    assert_agrees(source, [{"B": 2, "D": 3, "H": 4}], target="neon", gradients=True)


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate"])
def test_the_gradient_of_a_margin_that_vanishes_at_some_sizes(mode):
    call = f"conv(2, kernel_size=2, stride=2, padding='same', padding_mode='{mode}')"
    assert_agrees(f"input([1, 2, 2, W])\n{call}", [{"W": 4}, {"W": 7}], gradients=True)


@pytest.mark.parametrize("eps", [1e-5, 1e-9])
def test_a_norm_of_one_value_passes_no_gradient(eps):
    source = f"input([8, 16, W])\nlayer_norm(affine=False, eps={eps})\nscale(50.0)"
    assert_agrees(source, [{"W": 1}], gradients=True)


def norm_gradient(x, g, eps):
    return sw.jit(sw.grad(lambda x, g: (tensor.layer_norm(x, eps=eps) * g).sum()))(x, g)


def test_a_tiny_eps_does_not_give_a_lone_value_a_gradient():
    x, g = np.random.default_rng(0).standard_normal((2, 100, 1), np.float32)
    assert not norm_gradient(x, g, eps=1e-9).any()


def test_a_norm_of_close_values_cancels_a_shift_as_well_as_pytorchs_kernel():
    """A row's gradients add up to 0, but for the mean's rounding over the deviation squared."""
    x, g = np.random.default_rng(0).standard_normal((2, 5000, 2), np.float32)
    x = x * 0.003 + 0.7
    leaf = torch.tensor(x, requires_grad=True)
    torch.layer_norm(leaf, (2,), eps=1e-5).backward(torch.from_numpy(g))
    ours, theirs = norm_gradient(x, g, eps=1e-5).sum(1), leaf.grad.numpy().sum(1)
    assert ours.std() < 2 * theirs.std()  # How each rounds depends on the CPU.


def test_a_query_with_one_key_gets_no_more_gradient_than_from_pytorchs_kernel():
    """It should be 0, but is the difference of two sums that add the same terms in other orders."""
    q, k, v, g = np.random.default_rng(0).standard_normal((4, 2, 2, 25, 64), np.float32)
    ours = sw.grad(lambda q, k, v: (tensor.attention(q, k, v, scale=0.125, window=1) * g).sum())
    leaf, *rest = map(torch.tensor, (q, k, v, np.eye(25, dtype=bool)))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        y = torch.nn.functional.scaled_dot_product_attention(leaf.requires_grad_(), *rest)
    y.backward(torch.from_numpy(g))
    assert sw.jit(ours)(q, k, v).std() < 2 * leaf.grad.numpy().std()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_float_that_no_integer_holds(dtype):
    assert_agrees(f"input([4])\ncast('{dtype}')", [{}], data=Data.NAN)
    assert_agrees(f"input([8])\nscale(1e30)\ncast('{dtype}')", [{}])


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
