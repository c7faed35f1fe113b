"""`make test` runs a part of the costliest families of tests. SHAPEWRIGHT_TEST_ALL=1 runs all."""

import itertools
import os
import random

import pytest

EVERYTHING = bool(os.environ.get("SHAPEWRIGHT_TEST_ALL"))
only_with_everything = pytest.mark.skipif(not EVERYTHING, reason="SHAPEWRIGHT_TEST_ALL is not set")


def some_of(cases, count):
    """Always the same `count` of them, in their order."""
    cases = list(cases)
    if EVERYTHING:
        return cases
    return [cases[n] for n in sorted(random.Random(0).sample(range(len(cases)), count))]


def some_combinations(count, parameters):
    """Parametrise by `count` of all combinations. A key is a name, or a tuple of names."""
    groups = dict(
        ((key,), zip(values)) if isinstance(key, str) else (key, values)
        for key, values in parameters.items()
    )
    cases = [sum(each, ()) for each in itertools.product(*groups.values())]
    return pytest.mark.parametrize(sum(groups, ()), some_of(cases, count))


def costly(*values):
    """A parameter set that is skipped unless everything is asked for."""
    return pytest.param(*values, marks=only_with_everything)
