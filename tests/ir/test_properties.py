"""Seeded properties of the intervals, the simplifier, the printer and the compiler."""

import random

import numpy as np
import pytest
from support.random_loops import random_loops
from support.random_programs import AWKWARD, BINARY_OPS, BOOL, F32, I32, random_program, same_bits

from shapewright import uir
from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.format import format_nodes
from shapewright.ir.interpreter import evaluate, interpret
from shapewright.ir.intervals import WHOLE_RANGE, interval
from shapewright.ir.nodes import Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.simplifier import count_ops, simplify
from shapewright.native import run_program

SAMPLES = 64


def in_batches(count, size):
    batches = [range(first, first + size) for first in range(0, count, size)]
    return pytest.mark.parametrize("seeds", batches, ids=lambda seeds: str(seeds.start))


def scalar_graph(seed, steps=14):
    """Scalar arithmetic on params with limits: narrow, wide, and near where integers wrap."""
    rng = random.Random(seed)

    def number(dtype):
        is_plain = dtype is I32 and rng.random() < 0.7
        return rng.randint(-9, 9) if is_plain else rng.choice(AWKWARD[dtype])

    nodes = [build.param(slot, I32, (), sorted([number(I32), number(I32)])) for slot in range(3)]
    nodes += [build.param(3, rng.choice([I32, F32, BOOL]))]

    def operand(dtype):
        alike = [node for node in nodes if node.dtype is dtype]
        is_literal = not alike or rng.random() < 0.5
        return build.const(number(dtype), dtype) if is_literal else rng.choice(alike)

    for _ in range(steps):
        x, chance = rng.choice(nodes[-4:]), rng.random()
        if chance < 0.1:
            nodes.append(build.cast(x, rng.choice([I32, I32, F32, BOOL])))
        elif chance < 0.2:
            nodes.append(build.elementwise(Op.WHERE, operand(BOOL), x, operand(x.dtype)))
        else:
            ops = BINARY_OPS[x.dtype] + [Op.ADD, Op.MUL] * 2
            pair = [x, operand(x.dtype)][:: rng.choice([1, 1, 1, -1])]
            nodes.append(build.elementwise(rng.choice(ops), *pair))
    return nodes


def sampled(nodes):
    """Each node's values at many settings of the params, their limits included."""
    vectors, arrays = {}, {}
    for node in post_order(nodes):
        if node.op is Op.PARAM:
            name, rng = f"p{node.attrs['slot']}", random.Random(node.attrs["slot"])
            values = AWKWARD[node.dtype]
            if node.dtype is I32:
                low, high = interval(node)
                values = [low, high] * 4 + [rng.randint(low, high) for _ in range(12)]
                values += [each for each in AWKWARD[I32] if low <= each <= high]
            arrays[name] = np.array(rng.choices(values, k=SAMPLES), NUMPY_DTYPES[node.dtype])
            vectors[node] = build.input(name, node.dtype, [SAMPLES])
        elif node.op is Op.CONST:
            vectors[node] = build.expand(node, [SAMPLES])
        else:
            vectors[node] = build.rebuild(node, [vectors[each] for each in node.operands])
    return evaluate([vectors[node] for node in nodes], arrays)


@in_batches(400, 200)
def test_an_interval_holds_every_value(seeds):
    for seed in seeds:
        nodes = [node for node in scalar_graph(seed) if node.dtype in WHOLE_RANGE]
        for node, values in zip(nodes, sampled(nodes), strict=True):
            low, high = interval(node)
            assert low <= values.min() and values.max() <= high, (seed, node)


@in_batches(400, 200)
def test_simplifying_scalars_keeps_the_bits(seeds):
    before = after = 0
    for seed in seeds:
        nodes = scalar_graph(seed)
        simpler = simplify(nodes)
        assert all(map(same_bits, sampled(simpler), sampled(nodes))), seed
        before, after = before + count_ops(nodes), after + count_ops(simpler)
    assert after < 0.7 * before


@in_batches(300, 150)
def test_simplifying_tensors_keeps_the_bits(seeds):
    for seed in seeds:
        program, arrays = random_program(seed, max_elements=200)
        nodes = list(program.outputs.values())
        simpler = simplify(nodes)
        assert all(map(same_bits, evaluate(simpler, arrays), evaluate(nodes, arrays))), seed
        assert count_ops(simpler) <= count_ops(nodes)


@in_batches(150, 150)
def test_printing_then_parsing_is_the_identity(seeds):
    for seed in seeds:
        program, arrays = random_program(seed, max_elements=200)
        text = uir.format_program(program)
        parsed = uir.parse(text)
        if " = step " in text:  # Each step is distinct, so a scan comes back as an equal copy.
            pairs = (interpret(each, arrays).values() for each in (parsed, program))
            assert all(map(same_bits, *pairs)), seed
            assert uir.format_program(Program(parsed.inputs, parsed.outputs)) == text, seed
        else:
            assert parsed == program, seed
        named = {f"n{number}": node for number, node in enumerate(scalar_graph(seed))}
        assert named.items() <= uir.parse(format_nodes(named)).bindings.items(), seed


def test_every_f32_prints_as_itself():
    bits = np.random.default_rng(0).integers(0, 2**32, 3000, np.uint32)
    values = np.append(bits, np.uint32(0x15AE43FD)).view(np.float32)  # Double rounding bites here.
    buffer = build.buffer(len(values), F32, 0, values)
    (parsed,) = uir.parse(uir.format_program(Program(buffers=(buffer,)))).buffers
    assert same_bits(parsed.attrs["data"], values)


@in_batches(100, 25)
def test_native_code_gives_the_interpreters_bits(seeds):
    for seed in seeds:
        program, arrays = random_program(seed)
        actual, expected = run_program(program, arrays, threads=2), interpret(program, arrays)
        assert all(map(same_bits, actual.values(), expected.values())), seed


@in_batches(60, 30)
def test_native_loops_leave_the_interpreters_memory(seeds):
    for seed in seeds:
        program = uir.parse(random_loops(seed))
        actual, expected = (uir.run(program, backend=b).buffers for b in ("native", "interpreter"))
        assert all(map(same_bits, actual.values(), expected.values())), seed
