"""Valid and invalid networks. They are also compared with HNDL, where that is installed."""

import itertools
from dataclasses import replace
from random import Random

import pytest
from support.extent import EVERYTHING, some_of

import shapewright as sw
from fuzzing import hndl_oracle, resolving
from fuzzing.configs import Config, Input, Step
from fuzzing.growing import OPERATORS, Grower
from fuzzing.variations import ODD_VALUES, Variations
from shapewright.operators import DATA_DTYPES, RANKS

SHAPES = [("B", 4, 6, 4, 2, 1, 3, 2)[:rank] for rank in RANKS if EVERYTHING or rank < 6]
RELU = Config({"x": Input("float32", ("B", 3))}, (Step(("y",), "relu", {"x": "x"}, {}),))


@pytest.mark.parametrize("seed", range(0, 350, 7))
def test_a_network_resolves_or_is_refused_fittingly(seed):
    case = resolving.generate(seed)
    assert resolving.check(case) is None, case


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_on_every_rank(name):
    config = Grower(Random(0), large=False, symbolic=False).grow(name, length=1)
    dtypes = [None, *DATA_DTYPES] if EVERYTHING else [None]
    for shape, dtype in itertools.product(SHAPES, dtypes):
        inputs = {n: Input(dtype or each.dtype, shape) for n, each in config.inputs.items()}
        stated = [
            dict.fromkeys(config.outputs, each) for each in (SHAPES if EVERYTHING else [shape])
        ]
        for outputs in None, *stated:
            case = resolving.Case(replace(config, inputs=inputs), outputs)
            assert resolving.check(case) is None, case


@pytest.mark.parametrize("name", some_of(OPERATORS, 4))
def test_an_operator_with_every_odd_value_for_each_argument(name):
    grower = Grower(rng := Random(1), large=False, symbolic=False, portable=True)
    config = grower.grow(name, length=1)
    at = [step.operator for step in config.steps].index(name)
    varied = Variations(rng, config, config.tensors(config.solved()), grower.names)
    varied.end_in_one_number()
    outputs = {each: varied.tensors[each].shape for each in varied.config.outputs}
    for argument, value in itertools.product(OPERATORS[name].args, ODD_VALUES):
        varied.change(at, arguments={**config.steps[at].arguments, argument: value})
        case = resolving.Case(varied.config, outputs)
        assert resolving.check(case) is None, case


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("E_INTERNAL", "no reason was found", "E_INTERNAL for"),
        ("E_RESOURCE", "nested too deeply", "for a small network"),
        ("E_CONSTRAINT", "the width is ?3", "an internal name"),
    ],
)
def test_an_unfitting_error_is_noticed(monkeypatch, code, message, kind):
    def refuse(*_, **__):
        raise sw.ShapewrightError(code, message)

    monkeypatch.setattr(sw, "resolve", refuse)
    assert kind in resolving.check(resolving.Case(RELU)).kind


@pytest.mark.skipif(not hndl_oracle.IS_INSTALLED, reason="HNDL is not installed")
@pytest.mark.parametrize(
    ("source", "kind"), [("y = tanh(x)", "other op"), ("y = linear(x, 4)", "what HNDL resolves")]
)
def test_a_difference_from_hndl_is_noticed(monkeypatch, source, kind):
    resolve = sw.resolve
    monkeypatch.setattr(sw, "resolve", lambda _, **contract: resolve(source, **contract))
    assert kind in resolving.check(resolving.Case(RELU, {"y": ("B", 3)})).kind
