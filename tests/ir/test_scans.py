"""Nodes with several results, and scans within scans, on every back end."""

import functools
import math

import numpy as np
import pytest
import torch
from support.c_programs import kernel_call, needs_gcc, run_c
from support.onnx_runs import assert_agrees
from support.scans import FLAT, NESTED, plain_loop, plan_with
from support.traced import assert_both_give, random

import shapewright as sw
from shapewright import ShapewrightError, uir
from shapewright.dims import symbol
from shapewright.ir import build
from shapewright.ir.composites.attention_gradient import attention_gradient
from shapewright.ir.flops import count_flops
from shapewright.ir.gradient import gradients
from shapewright.ir.interpreter import evaluate, interpret
from shapewright.ir.merging import merge_scans
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.ir.passes import to_primitives
from shapewright.ir.program import Program
from shapewright.ir.scans import Scan
from shapewright.native import run_program
from shapewright.tensor import (
    Tensor,
    composite,
    concat,
    conv,
    full,
    gru,
    linear,
    linear_attention,
    lstm,
    placeholder,
    scan,
    scan_with_carries,
    stack,
)
from shapewright.torch import build as build_module

ARRAYS = {"x": random(5, 2, 12), "w": random(12, 12) / 3, "g": random(5, 2, 12, seed=1)}
every_recurrence = pytest.mark.parametrize("recurrence", FLAT + NESTED)


def with_gradients(recurrence, length=5, dtype=DType.F32):
    x, g = (placeholder(name, (length, 2, 12), dtype) for name in "xg")
    w = placeholder("w", (12, 12), dtype)
    y = recurrence(scan_with_carries, x, w)
    of_x, of_w = gradients((y * g).sum().node, [x.node, w.node])
    return Program({"x": x.node, "w": w.node, "g": g.node}, {"y": y.node, "x": of_x, "w": of_w})


def scans_in(roots):
    return [Scan.of(node) for node in post_order(roots) if node.op is Op.SCAN]


def merged(roots):
    roots = to_primitives(Program(outputs=dict(enumerate(roots)))).roots
    return [*map(merge_scans(roots).get, roots)]


@every_recurrence
def test_the_interpreter_and_pytorch_give_what_a_loop_gives(recurrence):
    x, w = ARRAYS["x"], ARRAYS["w"]
    traced = functools.partial(recurrence, scan_with_carries)
    shapes = [(symbol("T", 2), 2, 12), (12, 12)]
    assert_both_give(recurrence(plain_loop, x, w), traced, x, w, shapes=shapes)


@every_recurrence
def test_onnx_gives_what_the_interpreter_gives(recurrence):
    assert_agrees(plan_with(recurrence, input_shape=("B", "T + 1", 12)))


@every_recurrence
def test_gradients_are_the_slopes_of_the_loop(recurrence):
    arrays = {name: each.astype(np.float64) for name, each in ARRAYS.items()}
    found = interpret(with_gradients(recurrence, symbol("T", 2), DType.F64), arrays)
    for name in "xw":
        direction = random(*arrays[name].shape, seed=2).astype(np.float64)
        above, below = (
            recurrence(plain_loop, **{k: arrays[k] + (k == name and h * direction) for k in "xw"})
            for h in (1e-6, -1e-6)
        )
        slope = ((above - below) * arrays["g"]).sum() / 2e-6
        assert (found[name] * direction).sum() == pytest.approx(slope, rel=1e-6)


@every_recurrence
def test_native_code_gives_the_interpreters_bits(recurrence):
    program = with_gradients(recurrence)
    expected = interpret(program, ARRAYS)
    for name, actual in run_program(program, ARRAYS, threads=2).items():
        np.testing.assert_array_equal(actual, expected[name], name)


@pytest.mark.parametrize("recurrence", [FLAT[0], NESTED[1]])
def test_a_trainer_finds_pytorchs_gradients(recurrence):
    plan = plan_with(recurrence, "linear(12)", input_shape=("B", 5, 7))
    module, x, target = build_module(plan), random(3, 5, 7), random(3, 5, 12)
    state = {key: each.numpy() for key, each in module.state_dict().items()}
    found = sw.Trainer(plan, "mse", weights=state).gradients(x, target)
    torch.nn.functional.mse_loss(module(torch.from_numpy(x)), torch.from_numpy(target)).backward()
    for key, parameter in module.named_parameters():
        np.testing.assert_allclose(found[key], parameter.grad, rtol=1e-4, atol=1e-5)


@every_recurrence
def test_the_text_parses_back_and_simplifies(recurrence):
    program = with_gradients(recurrence)
    text, expected = uir.format_program(program), interpret(program, ARRAYS)
    parsed = uir.parse(text)
    for again in parsed, uir.parse(uir.format_program(parsed)), uir.parse(uir.simplify(parsed)):
        for name, actual in interpret(again, ARRAYS).items():
            np.testing.assert_array_equal(actual, expected[name])


@pytest.mark.parametrize("recurrence", [FLAT[0], NESTED[0]])
def test_second_derivatives(recurrence):
    arrays = {name: each.astype(np.float64) for name, each in ARRAYS.items()}
    program = with_gradients(recurrence, dtype=DType.F64)
    length = (Tensor(program.outputs["w"]) ** 2).sum().node
    (of_x,) = evaluate(gradients(length, [program.inputs["x"]]), arrays)
    above, below = (
        evaluate([length], arrays | {"x": arrays["x"] + h * arrays["g"]})[0] for h in (1e-6, -1e-6)
    )
    assert (of_x * arrays["g"]).sum() == pytest.approx((above - below) / 2e-6, rel=1e-5)


def test_a_convolutions_gradient_is_one_contraction_after_the_loop():
    options = {"stride": (1,), "padding": (1, 1), "dilation": (1,)}

    def step(carries, items, _):
        hidden = (conv(carries[0], w, **options) + items[0]).tanh()
        return [hidden], hidden

    def unrolled(carries, items):
        return [carries := step([carries], [items[t]], None)[1] for t in range(4)]

    x, w = placeholder("x", (4, 1, 16, 5)), placeholder("w", (16, 16, 3))
    arrays = {"x": random(*x.shape), "w": random(*w.shape) / 8}
    by_scan, by_steps = (
        gradients(y.sum().node, [w.node])
        for y in (scan(step, [x[0]], [x]), stack(unrolled(x[0], x)))
    )
    assert [len(each.updates) for each in scans_in(merged(by_scan))] == [1, 1]
    found = run_program(
        Program({"x": x.node, "w": w.node}, {"w": by_scan[0]}), arrays, numerics="fast"
    )
    np.testing.assert_allclose(found["w"], evaluate(by_steps, arrays)[0], atol=1e-4)


def layer_gradients(layer, gates, batch, width=32, length=50):
    x = placeholder("x", (batch, length, 8))
    shapes = [(gates * width, 8), (gates * width, width), (gates * width,), (gates * width,)]
    weights = [placeholder(f"w{n}", shape) for n, shape in enumerate(shapes)]
    loss = (layer(x, *weights) ** 2).sum().node
    return merged([loss, *gradients(loss, [each.node for each in (x, *weights)])])


@pytest.mark.parametrize(("layer", "gates"), [(lstm, 4), (gru, 3)])
@pytest.mark.parametrize("batch", [1, 4])
def test_training_a_layer_takes_two_scans_and_one_product_a_step_in_each(layer, gates, batch):
    forward, backward = scans_in(layer_gradients(layer, gates, batch))
    for each in forward, backward:
        assert max(math.prod(node.shape) for node in each.sources) <= batch * gates * 32
        products = [node for node in each.body if math.prod(node.shape) >= gates * 32 * 32]
        assert sum(node.op is Op.MUL for node in products) == 1


def test_a_weights_gradient_is_carried_if_its_factors_are_larger():
    _, backward = scans_in(layer_gradients(gru, 3, batch=64))
    assert (96, 32) in [tuple(n for n in carry.shape if n > 1) for carry in backward.updates]
    assert [each.shape for each in backward.emitted] == [(64, 96)]


def test_a_recurrence_over_moved_operands_runs_forwards_once():
    x = placeholder("x", (2, 6, 3, 4))
    q = x.transpose(1, 2)
    loss = (linear_attention(q, q, q, q, chunk=4) ** 2).sum().node
    assert len(scans_in(merged([loss, *gradients(loss, [x.node])]))) == 2


def running_sum(x, emit):
    def step(carries, items, _):
        return [carries[0] + items[0]], emit(carries[0])

    return scan_with_carries(step, [full((), 0.0)], [x])


def test_scans_of_one_recurrence_merge_unless_one_needs_the_other():
    x = placeholder("x", (4,))
    (total,), sums = running_sum(x, lambda so_far: so_far)
    _, squares = running_sum(x, lambda so_far: so_far * so_far)
    _, fractions = running_sum(x, lambda so_far: so_far / total)
    _, of_others = running_sum(x * 2, lambda so_far: so_far)
    roots = merged([each.node for each in (sums, squares, fractions, of_others)])
    assert sorted(len(each.emitted) for each in scans_in(roots)) == [1, 1, 2]
    found = [each.tolist() for each in evaluate(roots, {"x": [1.0, 2.0, 3.0, 2.0]})]
    assert found == [[0, 1, 3, 6], [0, 1, 9, 36], [0, 1 / 8, 3 / 8, 6 / 8], [0, 2, 6, 12]]


def test_results_and_carries_that_nothing_uses_are_dropped():
    def step(carries, items, _):
        return [carries[0] + items[0], carries[1] * items[0]], carries

    sums, _ = scan(step, [full((), 0.0), full((), 1.0)], [placeholder("x", (4,))])
    (left,) = scans_in(merged([sums.node]))
    assert (len(left.emitted), len(left.updates)) == (1, 1)


def test_a_carry_that_the_loss_does_not_need_cannot_spoil_its_gradient():
    def step(carries, items, _):
        return [carries[0] + items[0], carries[1] + items[0].log()], []

    x = placeholder("x", (3,))
    (total, _), _ = scan_with_carries(step, [full((), 0.0)] * 2, [x])
    (of_x,) = evaluate(gradients(total.node, [x.node]), {"x": [0.0, 1.0, 2.0]})
    assert of_x.tolist() == [1, 1, 1]


def test_a_recurrent_layer_inside_a_scan_is_that_layer_repeated():
    def scanned(_, x, w):
        return scan_with_carries(lambda xs, *_: ([layer(xs[0], w)], []), [x], length=2)[0][0]

    def layer(x, w):
        return gru(x, concat([w, w * 2, -w], 0), concat([-w, w, w], 0))

    expected = interpret(with_gradients(lambda _, x, w: layer(layer(x, w), w)), ARRAYS)
    for name, actual in run_program(with_gradients(scanned), ARRAYS, numerics="fast").items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-4)


def test_an_inner_scan_is_counted_at_every_outer_step():
    x, w = placeholder("x", (5, 4)), placeholder("w", (4, 4))

    def outer(_, items, __):
        return [], scan(lambda c, *_: ([linear(c[0], w) + items[0]], c[0]), [w[0]], length=3)

    assert count_flops([scan(outer, [], [x]).node]) == 2 * 5 * 3 * 16


@composite()
def running_peak(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of the rows so far, and the greatest of them."""
    sums = scan(lambda c, items, _: ([c[0] + items[0]], c[0] + items[0]), [x[0] * 0], [x])
    return sums, sums.max(0)


def _sine_and_cosine_vjp(gs, results, x):
    return [gs[0] * results[1] - gs[1] * results[0]]


@composite(torch="({x}.sin(), {x}.cos())", gradient=_sine_and_cosine_vjp)
def sine_and_cosine(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.sin(), x.cos()


def of_composites(loop, x, w):
    sine, cosine = sine_and_cosine(x @ w)
    sums, peak = running_peak(sine)
    return sums * peak + cosine + sine_and_cosine(x)[1]


def test_composites_with_several_results_on_every_back_end():
    x, w, g = (torch.tensor(ARRAYS[name], requires_grad=True) for name in "xwg")
    sums = (x @ w).sin().cumsum(0)
    y = sums * sums.amax(0) + (x @ w).cos() + x.cos()
    expected = dict(zip("yxw", (y.detach(), *torch.autograd.grad(y, [x, w], g)), strict=True))
    traced = functools.partial(of_composites, None)
    assert_both_give(expected["y"], traced, ARRAYS["x"], ARRAYS["w"])
    assert_agrees(plan_with(of_composites, input_shape=("B", "T", 12)))
    program = uir.parse(uir.format_program(with_gradients(of_composites, symbol("T"))))
    for run in interpret, run_program:
        for name, actual in run(program, ARRAYS).items():
            np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-4)


RUNNING = """#!uir extended
%x = input [4] dtype=f32   %t = step 4   %total = carry 0.0 %t
%item = index %x %t   %next = add %total %item
"""


def test_a_scan_without_emits_is_its_one_stack_and_is_written_so():
    program = uir.parse(RUNNING + "%sums = scan %t %next %total %next   %out = output %sums")
    assert interpret(program, {"x": [1.0, 2.0, 3.0, 4.0]})["out"].tolist() == [1, 3, 6, 10]
    assert "%sums = scan %t %next %total %next\n" in uir.format_program(program)


@needs_gcc
def test_rendered_c_runs_a_scan_inside_a_scan(tmp_path):
    program = uir.parse("""#!uir extended
        %memory = buffer 6 dtype=f32 slot=0   %flat = load %memory   %x = reshape %flat [2 3]
        %i = step 2   %so_far = carry 0.0 %i
        %j = step 3   %total = carry %so_far %j   %item = index %x %i %j   %next = add %total %item
        %row = scan %j %next %total %next emits=1
        %sums = result %row index=0   %last = result %row index=1
        %all = scan %i %sums %so_far %last
        %out = reshape %all [6]   %stored = store %memory %out   %done = after %memory %stored
    """)
    x = np.arange(1, 7, dtype=np.float32)
    ((found,),) = run_c([(uir.render(program), kernel_call(1), [x])], tmp_path)
    assert found.tolist() == x.cumsum().tolist()


def test_of_names_a_result_of_attentions_gradient():
    start = "#!uir extended\n%x = input [1 1 3 1] dtype=f32\n"
    text = start + "%g = composite %x %x %x %x %x name=attention_gradient scale=1.0 of="
    results = attention_gradient(*[placeholder("x", (1, 1, 3, 1))] * 5, scale=1.0)
    for name, result in zip("qkv", results, strict=True):
        assert uir.parse(text + name).bindings["g"] is result.node
    with pytest.raises(ShapewrightError, match="there is no bias"):
        uir.parse(text + "bias")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("%s = scan %t %total %next emits=0   %o = output %s", "pick one with result"),
        ("%s = scan %t %total %next emits=0   %o = result %s index=1", "results 0 to 0"),
        ("%s = result %next index=0", "several results, not f32"),
        ("%s = scan %t %next emits=2", "at least 3 operands"),
        ("%s = scan %t %next emits=-1", "negative"),
        ("%s = scan %t emits=0", "emit or carry something"),
        ("%c = carry %item %t", "its own step"),
        ("%u = step 2   %s = scan %u %item   %o = output %s", "outside its scan"),
        ("%u = step 2   %s = scan %u %total   %z = scan %t %s", "no next value"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(ShapewrightError) as raised:
        uir.parse(RUNNING + text)
    assert reason in raised.value.render()


def test_a_step_must_emit_tensors():
    with pytest.raises(ShapewrightError, match="a tensor or a list of them, not None"):
        scan(lambda carries, *_: (carries, None), [full((), 0.0)], length=2)


def test_nesting_is_limited():
    def tower(depth):
        steps = [build.step(1) for _ in range(depth)]
        value = sum(map(Tensor, steps), 7).node
        for step in steps:
            value = build.index(build.result(build.scan(step, [value]), 0), [0])
        return Program(outputs={"out": value})

    assert interpret(tower(64))["out"] == run_program(tower(64))["out"] == 7
    with pytest.raises(ShapewrightError, match="scans nest over 64 deep"):
        tower(65)
