"""Seeded random graphs of movement, elementwise and reduce ops, with arrays to run them on."""

import math
import random

import numpy as np

from shapewright.ir import build
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.nodes import DType, Op, post_order
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor

I32, F32, BOOL = DType.I32, DType.F32, DType.BOOL
AWKWARD = {
    I32: [0, 1, -1, 2, -2, 3, 7, 8, 31, 32, -7, 2**31 - 1, -(2**31), 2**30, 65536],
    F32: [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1e-42, 3e38, -3e9, math.inf, -math.inf, math.nan],
    BOOL: [False, True],
}
BINARY_OPS = {
    I32: [Op.ADD, Op.MUL, Op.MAX, Op.CMPLT, Op.XOR, Op.SHL, Op.DIV, Op.MOD],
    F32: [Op.ADD, Op.ADD, Op.MUL, Op.MUL, Op.MAX, Op.CMPLT],
    BOOL: [Op.ADD, Op.MUL, Op.MAX, Op.CMPLT, Op.XOR],
}
SIZES = [1, 2, 2, 3, 3, 4, 5, 8, 9, 17, 33]
MAX_RANK = 4


def random_program(seed, steps=12, *, extended=True, max_elements=2000):
    """A program whose results are defined to the bit, and an array for each input and weight."""
    graph = RandomGraph(seed, extended=extended, max_elements=max_elements)
    for _ in range(steps):
        graph.grow()
    return graph.program(), graph.arrays


def same_bits(actual, expected):
    """The format's comparison: by bits, except that any NaN matches any NaN."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if actual.dtype.kind == "f":
        actual, expected = (np.where(np.isnan(x), np.nan, x) for x in (actual, expected))
    return actual.tobytes() == expected.tobytes()


class RandomGraph:
    """Each step makes a node from recent ones. It is dropped if it is too large."""

    def __init__(self, seed, *, extended=True, max_elements=2000):
        self.rng = random.Random(seed)
        self.max_elements = max_elements
        self.arrays = {}
        self.moves = [self.reshape, self.permute, self.pad, self.shrink, self.expand, self.stack]
        self.moves += [self.index, self.reduce, self.product, self.stage]
        self.moves += [self.window, self.flip, self.concat, self.gather, self.scan] * extended
        self.nodes = [self.leaf(self.dtype(), self.shape())]

    def grow(self):
        arithmetic = [self.binary, self.binary, self.unary, self.where]
        make = self.rng.choice(self.rng.choice([self.moves, self.moves, arithmetic]))
        node = make(self.rng.choice(self.nodes[-1:] * 4 + self.nodes[-4:]))
        if node and math.prod(node.shape) <= self.max_elements and len(node.shape) <= MAX_RANK:
            self.nodes.append(node)

    def program(self):
        """Every node that no other one uses is an output."""
        used = {operand for node in post_order(self.nodes) for operand in node.operands}
        results = dict.fromkeys(node for node in self.nodes if node not in used)
        inputs = {n.attrs["name"]: n for n in post_order(results) if n.op is Op.INPUT}
        return Program(inputs, {f"y{number}": node for number, node in enumerate(results)})

    # Ingredients

    def dtype(self):
        return self.rng.choice([F32, F32, F32, I32, I32, BOOL])

    def shape(self):
        shape = tuple(self.rng.choices(SIZES, k=self.rng.randint(1, 3)))
        return shape if math.prod(shape) <= self.max_elements // 2 else self.shape()

    def number(self, dtype, awkwardness):
        if dtype is BOOL or self.rng.random() < awkwardness:
            return self.rng.choice(AWKWARD[dtype])
        return self.rng.gauss(0, 2) if dtype.is_float else self.rng.randint(-20, 20)

    def leaf(self, dtype, shape):
        name, awkwardness = f"x{len(self.arrays)}", self.rng.choice([0, 0, 0.02, 0.4])
        numbers = [self.number(dtype, awkwardness) for _ in range(math.prod(shape))]
        self.arrays[name] = np.array(numbers, NUMPY_DTYPES[dtype]).reshape(shape)
        return self.rng.choice([build.input, build.input, build.weight])(name, dtype, shape)

    def like(self, dtype, shape):
        """An earlier node, a constant, a broadcast or a new leaf."""
        earlier = [n for n in self.nodes if (n.dtype, n.shape) == (dtype, shape)]
        chance = self.rng.random()
        if earlier and chance < 0.4:
            return self.rng.choice(earlier)
        if chance < 0.6:
            return build.full(self.number(dtype, 0.7), dtype, shape)
        if shape and chance < 0.8:
            return build.expand(self.leaf(dtype, [self.rng.choice([1, n]) for n in shape]), shape)
        return self.leaf(dtype, shape)

    def offset(self, choices):
        """A literal below `choices`, or a computed value that is provably so."""
        if self.rng.random() < 0.7:
            return self.rng.randrange(choices)
        return build.elementwise(Op.MOD, self.leaf(I32, ()), build.const(choices, I32))

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    # Steps. Each gives None if it does not apply.

    def binary(self, x):
        operands = self.rng.sample([x, self.like(x.dtype, x.shape)], 2)
        return build.elementwise(self.rng.choice(BINARY_OPS[x.dtype]), *operands)

    def unary(self, x):
        if x.dtype is F32 and self.rng.random() < 0.5:
            op = self.rng.choice([Op.RECIP, Op.DETACH, Op.EXP2, Op.LOG2, Op.SQRT, Op.SIN])
            return build.elementwise(op, x)
        if x.dtype is not BOOL and self.rng.random() < 0.2:
            return build.bitcast(x, self.rng.choice([I32, F32]))
        return build.cast(x, self.dtype())

    def where(self, x):
        sides = self.rng.sample([x, self.like(x.dtype, x.shape)], 2)
        return build.elementwise(Op.WHERE, self.like(BOOL, x.shape), *sides)

    def reshape(self, x):
        left, shape = math.prod(x.shape), []
        for _ in range(self.rng.randint(0, 3)):
            shape.append(self.rng.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return build.reshape(x, [*shape, left])

    def permute(self, x):
        return build.permute(x, self.rng.sample(range(len(x.shape)), len(x.shape)))

    def pad(self, x):
        return build.pad(x, [self.rng.choices([0, 0, 1, 2], k=2) for _ in x.shape])

    def shrink(self, x):
        shape = [self.rng.choice([n, self.rng.randint(1, n)]) for n in x.shape]
        offsets = [self.offset(old - new + 1) for old, new in zip(x.shape, shape, strict=True)]
        return build.shrink(x, offsets, shape)

    def expand(self, x):
        shape = list(x.shape)
        shape.insert(self.rng.randint(0, len(shape)), 1)
        grown = [self.rng.choice(SIZES) if n == 1 else n for n in shape]
        return build.expand(build.reshape(x, shape), grown)

    def stack(self, x):
        parts = [x, *(self.like(x.dtype, x.shape) for _ in range(self.rng.randint(0, 2)))]
        return build.stack(self.rng.sample(parts, len(parts)))

    def index(self, x):
        return x.shape and build.index(x, map(self.offset, x.shape[: self.axis(x) + 1]))

    def reduce(self, x):
        op = self.rng.choice([Op.ADD, Op.ADD, Op.MAX, Op.MUL])
        return x.shape and x.dtype is not BOOL and build.reduce(x, op, self.axis(x) + 1)

    def product(self, x):
        """A contraction of the leading axes of `x` with a new operand, which adds a last axis."""
        if not 0 < len(x.shape) < MAX_RANK or x.dtype is BOOL:
            return None
        pop, columns = self.axis(x) + 1, self.rng.choice(SIZES)
        other = self.leaf(x.dtype, [*x.shape[:pop], *[1] * (len(x.shape) - pop), columns])
        factors = [build.reshape(x, [*x.shape, 1]), other]
        terms = build.elementwise(Op.MUL, *(build.expand(f, [*x.shape, columns]) for f in factors))
        return build.reduce(terms, Op.ADD, pop)

    def stage(self, x):
        return build.stage(x)

    def window(self, x):
        if not x.shape:
            return None
        axis, dilation = self.axis(x), self.rng.randint(1, 2)
        x = self.rng.choice([x, self.pad(x)])
        size = self.rng.randint(1, min(3, (x.shape[axis] - 1) // dilation + 1))
        return build.window(x, axis, size, self.rng.randint(1, 3), dilation)

    def flip(self, x):
        return x.shape and build.flip(x, self.axis(x))

    def concat(self, x):
        if not x.shape:
            return None
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.rng.choice(SIZES[:7])
        return build.concat(self.rng.sample([x, self.like(x.dtype, tuple(shape))], 2), axis)

    def gather(self, x):
        if not x.shape:
            return None
        shape = tuple(self.rng.choices(SIZES[:7], k=self.rng.randint(0, 2)))
        rows = build.full(x.shape[0], I32, shape)
        return build.gather(x, build.elementwise(Op.MOD, self.leaf(I32, shape), rows))

    def scan(self, x):
        """One or two carries, perhaps an inner scan over each row, and any one of the results."""
        if not x.shape:
            return None
        step, row = build.step(x.shape[0]), x.shape[1:]
        states = [build.carry(self.like(x.dtype, row), step) for _ in range(self.rng.randint(1, 2))]
        item = build.index(x, [step])
        if row and self.rng.random() < 0.3:
            inner = self.scan(build.elementwise(Op.ADD, item, states[0]))
            item = inner if inner.shape == row else Tensor(inner).expand(row).node
        decayed = build.elementwise(Op.MUL, self.rng.choice(states), self.like(x.dtype, row))
        values = [*states, item, build.elementwise(Op.ADD, decayed, item)]
        updates = [(states[0], values[-1]), *((s, self.rng.choice(values)) for s in states[1:])]
        scan = build.scan(step, self.rng.sample(values, self.rng.randint(1, 2)), updates)
        return self.rng.choice(build.results(scan))
