"""Ranges, search and requirements against enumeration."""

import itertools
import math
import random

import pytest

from shapewright.dims import Symbol, substitute, symbols_of
from shapewright.solver import (
    Condition,
    UnsatisfiableError,
    analyse,
    describe,
    parse_condition,
    search,
)

SYMBOLS = [Symbol("a", 1, 9), Symbol("b", 0, 6), Symbol("c", -3, 4)]


def random_size(rng, symbols, depth=2):
    if depth == 0:
        return rng.choice(symbols).expr * rng.choice([1, 1, 2, -1]) + rng.randint(-3, 3)
    left, right = (random_size(rng, symbols, rng.randrange(depth)) for _ in range(2))
    divisor = rng.randint(2, 4)
    return rng.choice([left + right, left - right, left * right, left // divisor, left % divisor])


def random_conditions(rng, symbols):
    ends = [(0, 0), (0, math.inf), (-math.inf, 0)]
    return [
        Condition(random_size(rng, symbols), *rng.choice(ends)) for _ in range(rng.randint(1, 3))
    ]


def solutions(conditions, symbols):
    grid = itertools.product(*(range(each.low, each.high + 1) for each in symbols))
    points = (dict(zip(symbols, values, strict=True)) for values in grid)
    return [p for p in points if all(c.low <= substitute(c.size, p) <= c.high for c in conditions)]


@pytest.mark.parametrize("seed", range(150))
def test_search_lists_exactly_the_solutions(seed):
    conditions = random_conditions(random.Random(seed), SYMBOLS)
    symbols = sorted({symbol for each in conditions for symbol in symbols_of(each.size)})
    result = search(conditions, 1000)
    assert result.complete
    found = sorted([point[symbol] for symbol in symbols] for point in result.found)
    assert found == [list(point.values()) for point in solutions(conditions, symbols)]


@pytest.mark.parametrize("seed", range(150))
def test_requirements_say_what_their_conditions_did(seed):
    rng = random.Random(seed)
    names = ["H", "W"][: rng.randint(1, 2)]
    conditions = random_conditions(rng, list(map(Symbol, names)))
    try:
        stated = [
            describe(each) for each in analyse(conditions, list(map(Symbol, names))).conditions
        ]
    except UnsatisfiableError:
        stated = ["1 == 0"]
    read_back = list(map(parse_condition, stated))
    for values in itertools.product(range(1, 15), repeat=len(names)):
        point = dict(zip(map(Symbol, names), values, strict=True))
        verdicts = [
            all(each.low <= substitute(each.size, point) <= each.high for each in group)
            for group in (conditions, read_back)
        ]
        assert verdicts[0] == verdicts[1], (stated, point)
