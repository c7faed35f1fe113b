import itertools
import pickle
import random

import pytest

from shapewright import dims
from shapewright.diagnostics import ShapewrightError

SYMBOLS = [dims.Symbol("a", 0, 5), dims.Symbol("b", -3, 3), dims.Symbol("c", 1, 4)]


def random_formula(rng, depth, clamps=True):
    """A function that works on symbols and, as the oracle, on plain integers."""
    if depth == 0:
        position, constant = rng.randrange(4), rng.randint(-6, 12)
        return lambda values: values[position] if position < 3 else constant
    f, g = (random_formula(rng, rng.randrange(depth), clamps) for _ in range(2))
    k = rng.choice([-3, 2, 3, 4, 6, 8, 12])
    forms = [
        lambda v: f(v) + g(v),
        lambda v: f(v) - g(v),
        lambda v: f(v) * g(v),
        lambda v: f(v) * k + g(v),
        lambda v: (f(v) * 2 + g(v)) // k,
        lambda v: (f(v) * 4 + g(v)) % k,
        lambda v: f(v) // k * k + f(v) % k + g(v),
    ]
    return rng.choice(forms + [lambda v: dims.clamp(f(v), 0, abs(k))] * clamps)


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_values_bounds_and_congruence(seed):
    rng = random.Random(seed)
    for _ in range(30):
        formula = random_formula(rng, 5)
        size = formula([s.expr for s in SYMBOLS])
        low, high = dims.bounds(size)
        modulus, residue = dims.congruence(size)
        for point in itertools.product(*(range(s.low, s.high + 1) for s in SYMBOLS)):
            value = formula(point)
            assert dims.substitute(size, dict(zip(SYMBOLS, point, strict=True))) == value
            assert low <= value <= high
            assert (value % modulus if modulus else value) == residue


def test_text_reads_back():
    rng = random.Random(0)
    for _ in range(500):
        size = random_formula(rng, 4, clamps=False)([s.expr for s in SYMBOLS])
        assert dims.parse_size(str(size), {s.name: s for s in SYMBOLS}) == size
        assert pickle.loads(pickle.dumps(size)) == size


def test_canonical_forms():
    height, batch = dims.symbol("H"), dims.symbol("B")
    assert str(batch + batch) == "2*B"
    assert height // 2 // 2 == height // 4
    assert height // 6 * 6 + height % 6 == height
    assert (batch * (height + 1) * 3) // (height + 1) == 3 * batch
    assert dims.divide_exactly(height + 1, batch) is None


@pytest.mark.parametrize("text", ["", "1.5", "B ** 2", "f(B)", "B // 0", "B // T", "True"])
def test_other_text_is_refused(text):
    with pytest.raises(ShapewrightError, match="not a size"):
        dims.parse_size(text)


@pytest.mark.parametrize("divide", [lambda size: size // 0, lambda size: size % 0])
def test_dividing_by_zero_fails_as_it_does_for_a_number(divide):
    with pytest.raises(ZeroDivisionError):
        divide(dims.symbol("B") + 1)
