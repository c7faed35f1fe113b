"""Chains of the operators' own examples, on shapes that mostly do not suit them."""

import os
import random
import re
import textwrap

import pytest

import shapewright as sw
from shapewright.plan import solving
from shapewright.plan.solving.network import Network

EXAMPLES = [
    example
    for operator in sw.Registry.builtins().operators
    for example in operator.examples
    if not example.network and not isinstance(example.input_shape, dict) and not example.input_dtype
]


def disturbed(rng, shape):
    others = [1, 2, 3, 4, 6, 8, "?", "?", "T", "S"]
    extents = [rng.choice(others) if rng.random() < 0.25 else extent for extent in shape[1:]]
    return ("B", *extents)


def random_config(seed):
    rng = random.Random(seed)
    first = rng.choice(EXAMPLES)
    alike = [each for each in EXAMPLES if len(each.input_shape) == len(first.input_shape)]
    parts = [first, *rng.choices(alike, k=rng.randint(0, 2))]
    source = "\nx = identity()\n".join(each.source for each in parts)
    source = re.sub(r"(?<=[(= ])\d+(?=[,)])", lambda n: rng.choice([n[0]] * 9 + ["..."]), source)
    output = parts[-1].output_shape or rng.choice([None, None, first.input_shape])
    output = disturbed(rng, output) if isinstance(output, tuple) else None
    return source, {"input_shape": disturbed(rng, first.input_shape), "output_shape": output}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOLVER_SEEDS", "300"))))
def test_it_is_refused_with_a_reason_or_it_lowers(seed):
    source, shapes = random_config(seed)
    try:
        plan = sw.resolve(source, **shapes)
    except sw.ShapewrightError as error:
        assert "E_INTERNAL" not in str(error)
        assert not re.search(r"\?\d|Ellipsis", str(error)), error
        return
    assert sw.Plan.from_json(plan.to_json()).to_json() == plan.to_json()
    values = {symbol.name: value for symbol, value in plan.conditions.smallest.items()}
    smallest = plan.bind(**{name: values[name] for name in plan.symbols})
    for each in plan, smallest:
        assert each.profile().total_parameters == plan.parameter_count
        assert each.lower().outputs


@pytest.mark.parametrize("seed", range(0, 600, 3))
def test_the_short_cuts_change_no_plan(seed, monkeypatch):
    source, shapes = random_config(seed)
    source = f"for _ in range(2):\n{textwrap.indent(source, '    ')}\n    x = identity()"

    def outcome():
        try:
            return sw.resolve(source, **shapes).to_json()
        except sw.ShapewrightError as error:
            return error.code

    quick = outcome()
    if quick.startswith("{"):
        monkeypatch.setattr(solving, "Network", lambda *each, explain: Network(*each, explain=True))
        assert outcome() == quick
    assert quick != "E_INTERNAL"
