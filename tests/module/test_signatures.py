"""From a call's shapes to the values of the symbols."""

import itertools
import math

import pytest
from support import modules

import shapewright as sw
from shapewright import dims
from shapewright import tensor as t
from shapewright.module import Guard

S, T = dims.symbol("S"), dims.symbol("T")


def signature_of(shapes, *guards):
    inputs = [t.placeholder(name, shape) for name, shape in shapes.items()]
    return modules.module_of(inputs, {"y": inputs[0]}, *guards).signature


def matched(signature, **shapes):
    try:
        return signature.match(shapes)
    except sw.ShapewrightError as error:
        assert error.code == "E_RUNTIME"
        return None


def test_a_match_is_what_trying_every_value_finds():
    bounded = dims.symbol("T", 2, 6)
    shapes = {"a": (1, 2 * S + 1), "b": (1, bounded + S)}
    signature = signature_of(shapes, Guard(bounded % 2), Guard(S + bounded, 4, 7))
    fitting = {
        (2 * s + 1, n + s): {"S": s, "T": n}
        for s, n in itertools.product(range(1, 9), (2, 4, 6))
        if 4 <= s + n <= 7
    }
    for a, b in itertools.product(range(13), repeat=2):
        assert matched(signature, a=(1, a), b=(1, b)) == fitting.get((a, b))


def test_ranges_and_aliases_follow_from_the_guards():
    guards = Guard(S % 4 - 1), Guard(S, 3, 20), Guard(T - 2 * S)
    signature = signature_of({"a": (S, T)}, *guards)
    assert (signature.ranges, signature.aliases) == ({"S": range(5, 18, 4)}, {"T": 2 * S})
    assert list(map(str, signature.guards)) == ["S % 4 == 1", "S >= 3", "S <= 20", "T == 2*S"]


def test_a_broken_guard_says_what_needs_it_and_what_would_work():
    with pytest.raises(sw.ShapewrightError) as caught:
        modules.classifier().signature.match({"input.1": (1, 2, 7)})
    error = caught.value
    assert error.message == "the network needs W % 2 == 0, but W is 7"
    assert [note.message for note in error.notes] == ["the stem needs W % 2 == 0"]
    assert error.fix == "the nearest sizes that work are W = 6 or 8"


@pytest.mark.parametrize(
    ("guards", "message"),
    [
        ([Guard(T % 2)], "E_ARGUMENT.*T, which is no size of an input"),
        ([Guard(S, 5, math.inf), Guard(S, 1, 4)], "E_CONSTRAINT.*no sizes meet S >= 5"),
        ([Guard(1)], "E_CONSTRAINT"),
    ],
)
def test_faulty_guards_are_refused(guards, message):
    with pytest.raises(sw.ShapewrightError, match=message):
        signature_of({"a": (S,)}, *guards)


def test_a_symbol_that_cannot_be_positive_is_refused():
    with pytest.raises(sw.ShapewrightError, match="N allows no positive size"):
        signature_of({"a": (dims.symbol("N", -2, 0) + 4,)})
