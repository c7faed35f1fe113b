"""Whatever the prover claims for all sizes must hold for each size that is tried."""

import itertools
import random

import pytest

from shapewright import dims
from shapewright.dims import Symbol

H, W = (Symbol(name, 1, 2**31, typical=8).expr for name in "HW")


def upto(name, length):
    return dims.counter(name, length - 1).expr


@pytest.mark.parametrize(
    ("offset", "size"),
    [
        (upto("i", H) * W + upto("j", W), H * W),
        ((6 * upto("t", H // 6) + 5) * W + upto("j", W), H * W),
        ((2 * upto("i", (H + 1) // 2) + 2) * (W + 2) + W + 1, (H + 2) * (W + 2)),
        (2 * upto("i", (H + 3) // 4) + 2, (H + 1) // 2 + 2),
        (dims.clamp(upto("i", H + 3) - 1, 0, H - 1) * W, H * W),
        ((H - 1 - upto("i", H)) * W, H * W),
        (upto("i", (2 * H + 2) // 3) * W + 8 * upto("j", W // 8) + 7, H * W),
    ],
    ids=["rows", "tiles", "stride", "stride of a stride", "clamped", "flipped", "rounded"],
)
def test_usual_accesses_are_proved_and_one_too_far_is_not(offset, size):
    assert dims.at_most(0, offset)
    assert dims.at_most(offset + 1, size)
    assert not dims.at_most(offset + 1 + size, size)


def test_a_quotient_that_stands_alone_keeps_its_rounding():
    rows, columns = (Symbol("tall", 33, 80, typical=48).expr + 15) // 16, (W + 3) // 4
    assert dims.at_most(3 * columns, rows * columns)
    assert dims.at_most(2 * columns + 2 * (columns // 2), rows * columns)
    assert not dims.at_most(3 * columns + 1, rows * columns)


def random_size(rng, leaves, depth):
    if depth == 0:
        return rng.choice([*leaves, rng.randint(-3, 6)])
    a, b = (random_size(rng, leaves, rng.randrange(depth)) for _ in range(2))
    n = rng.randint(2, 4)
    forms = [a + b, a - b, a * b, a * n - b, (a + b) // n, (a - b) % n, a - a % n]
    return rng.choice([*forms, dims.clamp(a - b, 0), dims.clamp(a, 0, H - 1), dims.clamp(a, -1, n)])


@pytest.mark.parametrize("seed", range(300))
def test_bounds_hold_at_every_point(seed):
    rng = random.Random(seed)
    i, j = dims.counter("i", (H + 1) // 2 - 1), dims.counter("j", W - H // 3)
    size = random_size(rng, [H, W, i.expr, j.expr], 3)
    low, high = dims.bounds(size)
    ends = dims.ends(size)
    for h, w in itertools.product((1, 2, 3, 4, 7), repeat=2):
        at = {"H": h, "W": w}
        first, last = (dims.evaluate(end, at) for end in ends)
        for n, m in itertools.product(*(range(dims.evaluate(c.last, at) + 1) for c in (i, j))):
            value = dims.evaluate(size, {**at, "i": n, "j": m})
            assert max(low, first) <= value <= min(high, last)


@pytest.mark.parametrize("seed", range(100))
def test_bounds_hold_in_a_triangular_nest(seed):
    i = dims.counter("i", H // 2 - 1)
    j = dims.counter("j", 2 * i.expr + 1)
    assert dims.at_most(j.expr + 1, H)
    size = random_size(random.Random(seed), [H, i.expr, j.expr], 3)
    low, high = dims.bounds(size)
    for h in (2, 3, 4, 7):
        for n in range(h // 2):
            for m in range(2 * n + 2):
                assert low <= dims.evaluate(size, {"H": h, "i": n, "j": m}) <= high


def test_same_padding_has_the_plain_size():
    assert (H - (H + 1) % 2 + 1) // 2 == (H + 1) // 2


def test_a_coefficient_that_simplifies_to_nothing():
    nothing = H * (W % 3) + 3 * H * (W // 3) - H * W
    assert dims.bounds(nothing + W % 3) == (0, 2)
