import itertools

import numpy as np
import pytest
from support.random_programs import RandomGraph

from shapewright import uir
from shapewright.diagnostics import ShapewrightError
from shapewright.dims import symbol
from shapewright.ir import build
from shapewright.ir.composites.activations import relu, softmax
from shapewright.ir.composites.pooling import max_pool
from shapewright.ir.composites.products import linear
from shapewright.ir.composites.scattering import scatter_add
from shapewright.ir.composites.selection import take_along, top_k
from shapewright.ir.gradient import gradients, pull_back
from shapewright.ir.gradient.rules import has_rule
from shapewright.ir.interpreter import evaluate, interpret
from shapewright.ir.nodes import ACCURATE_MATH, EXTENDED_OPS, DType, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, placeholder, scan
from shapewright.native import run_program

F64 = DType.F64


def assert_matches_finite_differences(y, arrays):
    """Compare, along one random direction and with random weights on `y`, in double precision."""
    rng = np.random.default_rng(0)
    leaves = [n for n in post_order([y]) if n.op in (Op.INPUT, Op.WEIGHT) and n.dtype is F64]
    (value,) = evaluate([y], arrays)
    seed = rng.standard_normal(value.shape)
    cotangents = pull_back([(y, build.input("seed", F64, y.shape))], leaves)
    names = [leaf.attrs["name"] for leaf in leaves]
    direction = {name: rng.standard_normal(arrays[name].shape) for name in names}
    found = evaluate([y, *cotangents], {**arrays, "seed": seed})[1:]
    slope = sum((g * direction[name]).sum() for name, g in zip(names, found, strict=True))
    above, below = (
        evaluate([y], arrays | {name: arrays[name] + h * direction[name] for name in names})[0]
        for h in (1e-6, -1e-6)
    )
    assert slope == pytest.approx(((above - below) * seed).sum() / 2e-6, rel=1e-5, abs=1e-5)


def check(function, *shapes, declared=None):
    rng = np.random.default_rng(1)
    arrays = {f"x{n}": rng.standard_normal(shape) for n, shape in enumerate(shapes)}
    tensors = map(placeholder, arrays, declared or shapes, itertools.repeat(F64))
    assert_matches_finite_differences(function(*tensors).node, arrays)


class SmoothGraph(RandomGraph):
    """Doubles, and only ops that have a derivative almost everywhere."""

    def dtype(self):
        return F64

    def number(self, dtype, awkwardness):
        return self.rng.gauss(0, 1) if dtype is F64 else super().number(dtype, 0)

    def binary(self, x):
        op = self.rng.choice([Op.ADD, Op.MUL, Op.MAX])
        return build.elementwise(op, *self.rng.sample([x, self.like(F64, x.shape)], 2))

    def unary(self, x):
        positive = Tensor(x).tanh() + 1.5
        op = self.rng.choice([*sorted(ACCURATE_MATH, key=str), Op.RECIP])
        return (Tensor(x) / positive + Tensor(build.elementwise(op, positive.node))).node

    def reduce(self, x):
        return x.shape and build.reduce(x, self.rng.choice([Op.ADD, Op.MAX]), self.axis(x) + 1)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_graphs(first):
    for seed in range(first, first + 50):
        graph = SmoothGraph(seed, max_elements=300)
        for _ in range(8):
            graph.grow()
        assert_matches_finite_differences(graph.nodes[-1], graph.arrays)


def test_every_extended_op_with_a_float_operand_has_a_rule():
    leaves = {Op.INPUT, Op.WEIGHT, Op.SIZE, Op.IOTA, Op.STEP}
    nested = {Op.COMPOSITE, Op.SCAN, Op.CARRY, Op.RESULT, Op.TUPLE}
    assert all(map(has_rule, EXTENDED_OPS - leaves - nested))


@pytest.mark.parametrize("length", [23, symbol("T", 21)], ids=str)
def test_windows(length):
    for size, stride, dilation in itertools.product((1, 2, 3, 10), (1, 2, 4), (1, 2)):
        options = size, stride, dilation
        check(lambda x, o=options: x.window(1, *o), (2, 23, 3), declared=[(2, length, 3)])


def test_windows_that_do_not_overlap_need_no_arithmetic():
    x, g = placeholder("x", (9,)), placeholder("g", (4, 2))
    cotangents = pull_back([(x.window(0, 2, 2).node, g.node)], [x.node])
    assert not {node.op for node in post_order(cotangents)} & {Op.ADD, Op.REDUCE}


@pytest.mark.parametrize("length", [5, symbol("T")], ids=str)
def test_a_scan_with_two_states_and_a_composite(length):
    def recurrence(xs, weight, start):
        def step(states, items, position):
            hidden = (linear(states[0], weight) + items[0] * states[1]).tanh()
            return [hidden, states[1] * 0.5 + states[0]], hidden * items[0]

        return scan(step, [start, start * start], [xs])

    check(recurrence, (5, 3), (3, 3), (3,), declared=[(length, 3), (3, 3), (3,)])


def test_selection_and_scattering():
    check(lambda x: take_along(x, top_k(x, k=2), axis=-1), (3, 5))
    check(lambda x, keys: scatter_add(x, top_k(keys, k=2), rows=4), (3, 2, 5), (3, 4))


def test_a_composite_reaches_an_operand_that_is_itself_a_reshape_or_a_permute():
    check(lambda x, w: linear(x.reshape(2, 3), w.transpose(0, 1)), (6,), (3, 4))


def test_second_derivatives():
    def slope(x):
        y = (softmax(x, axis=0).window(0, 3) * x.flip(0).window(0, 3)).sum()
        return Tensor(gradients(y.node, [x.node])[0])

    check(slope, (6,))


def gradient_at(function, values):
    x = placeholder("x", np.shape(values))
    return evaluate(gradients(function(x).sum().node, [x.node]), {"x": values})[0].tolist()


def test_networks_follow_pytorch_at_ties_and_the_format_splits_them():
    assert gradient_at(relu, [-1.0, 0.0, 1.0]) == [0, 0, 1]
    window = {"size": (2,), "stride": (2,), "padding": (0, 0)}
    assert gradient_at(lambda x: max_pool(x, **window), [[[3.0, 3.0]]]) == [[[1, 0]]]
    assert gradient_at(Tensor.max, [3.0, 1.0, 3.0]) == [0.5, 0, 0.5]


@pytest.mark.parametrize("half", [DType.F16, DType.BF16])
def test_a_gradient_passes_through_a_16_bit_float(half):
    assert gradient_at(lambda x: x.cast(half)[1:].cast(DType.F32) * 3, [1.0, 2.0]) == [0, 3]


def test_the_gradients_of_weights_run_on_both_back_ends():
    x, ids = placeholder("x", (4, 3)), placeholder("ids", (4,), DType.I64)
    table, weight = (Tensor(build.weight(name, DType.F32, (5, 3))) for name in ("table", "w"))
    loss = relu(linear(x + table.gather(ids), weight)).sum()
    of_table, of_weight = gradients(loss.node, [table.node, weight.node])
    program = Program({"x": x.node, "ids": ids.node}, {"table": of_table, "w": of_weight})
    ones = np.ones((5, 3), np.float32)
    arrays = {"x": ones[:4], "ids": np.array([1, 1, 1, 4]), "table": ones, "w": ones}
    for run in (interpret, run_program):
        found = run(program, arrays)
        assert found["table"].tolist() == [[n] * 3 for n in (0, 15, 0, 0, 5)]
        assert (found["w"] == 8).all()


def test_integers_have_no_gradient():
    ids = placeholder("ids", (4,), DType.I64)
    with pytest.raises(ShapewrightError, match="i64"):
        gradients(ids.cast(DType.F32).sum().node, [ids.node])


def test_a_result_that_is_not_live_has_a_zero_gradient_whatever_lies_under_it():
    program = uir.parse("""
        %p = param 0 dtype=f32   %x = add 1.0 2.0   %c = call %p %x   %y = detach %c
        %g = gradient %y %x
    """)
    assert evaluate([program.bindings["g"]])[0] == 0
