import math
from fractions import Fraction

import numpy as np
import pytest

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number


@pytest.mark.parametrize(
    ("value", "kind"),
    [(2, int), (np.uint8(2), int), (np.array(2), int), (2, float), (Fraction(4, 2), float)],
)
def test_a_number_comes_back_as_a_plain_one(value, kind):
    number = checked_number("n", value, kind, least=2, most=2)
    assert (number, type(number)) == (2, kind)


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("value", [True, "1", None, 1j, math.nan, math.inf, [1], np.ones(2, int)])
def test_what_is_no_number_is_refused(value, kind):
    with pytest.raises(ShapewrightError, match=r"E_ARGUMENT.*n must be"):
        checked_number("n", value, kind)


@pytest.mark.parametrize(
    ("value", "kind", "bounds", "wanted"),
    [
        (2.0, int, {}, "an integer"),
        (10**400, float, {}, "a finite number"),
        (0, int, {"least": 1, "most": 8}, "an integer, at least 1 and at most 8"),
        (9, int, {"most": 8}, "an integer, at most 8"),
        (0, float, {"above": 0}, "a finite number, above 0"),
        (1.0, float, {"below": 1}, "a finite number, below 1"),
    ],
)
def test_a_refusal_says_what_is_wanted(value, kind, bounds, wanted):
    with pytest.raises(ShapewrightError) as caught:
        checked_number("n", value, kind, code="E_SCHEMA", **bounds)
    error = caught.value
    assert (error.code, error.message) == ("E_SCHEMA", f"n must be {wanted}, not {value!r:.60}")
