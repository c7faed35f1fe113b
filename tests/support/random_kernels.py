"""Seeded random `.uir` texts of kernel form: devices, blocks, phases, shared memory and tiles."""

import random
from dataclasses import dataclass, field

TILE = 256


def random_kernels(seed):
    """A valid program, all of whose work lies in `global` loops."""
    return _Writer(random.Random(seed)).text


@dataclass(eq=False)
class _Memory:
    """Each thread owns `width` cells. `levels` names the ranges that tell the threads apart."""

    version: str
    dtype: str
    length: int
    width: int = 0
    levels: tuple = ()
    is_interleaved: bool = False
    is_shared: bool = True  # whether other threads read its cells


@dataclass
class _Place:
    """The ranges around a statement."""

    ranges: dict = field(default_factory=dict)  # by level
    loops: tuple = ()

    def within(self, level, counter):
        if level:
            return _Place({**self.ranges, level: counter}, self.loops)
        return _Place(self.ranges, (*self.loops, counter))


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.private = rng, [], []
        self.has_warps = rng.random() < 0.25
        self.counts = {
            "device": rng.choice([1, 2, 3]),
            "global": rng.choice([1, 2, 3]),
            "local": rng.choice([32, 64] if self.has_warps else [1, 2, 5, 8]),
        }
        self.tables = [self.memory(dtype, 24, "buffer") for dtype in ("i32", "f32")]
        self.bytes = self.memory("i8", 3 * TILE, "buffer") if self.has_warps else None
        kinds = ["buffer", *rng.choices(["buffer", "buffer", "alloc"], k=rng.randint(0, 2))]
        self.results = [self.owned(kind, ("device", "global", "local")) for kind in kinds]
        tiles = self.counts["device"] * self.counts["global"] * self.counts["local"] // 32
        self.sums = self.memory("i32", tiles * TILE, "buffer") if self.has_warps else None
        for _ in range(rng.randint(1, 2)):
            place = _Place()
            if rng.random() < 0.5:
                self.loop(place, "device", self.kernels)
            else:
                self.kernels(place)
        self.text = "\n".join(self.lines)

    def bind(self, text):
        self.lines.append(f"%n{len(self.lines)} = {text}")
        return f"%n{len(self.lines) - 1}"

    def memory(self, dtype, length, kind, **layout):
        text = f"{kind} {length} dtype={dtype}"
        if kind == "buffer":
            numbers = (self.literal(dtype) for _ in range(length))
            text += f" slot={len(self.lines)} data=[{' '.join(numbers)}]"
        return _Memory(self.bind(text), dtype, length, **layout)

    def owned(self, kind, levels, **layout):
        width = length = self.rng.choice([1, 2, 3])
        for level in levels:
            length *= self.counts[level]
        layout.setdefault("is_interleaved", self.rng.random() < 0.3)
        dtype = self.rng.choice(["i32", "f32"])
        return self.memory(dtype, length, kind, width=width, levels=levels, **layout)

    def literal(self, dtype):
        if dtype != "f32":
            return str(self.rng.randint(-128, 127))
        return self.rng.choice(["-0.0", "1e30", *[f"{self.rng.uniform(-4, 4):.3f}"] * 30])

    # Statements

    def loop(self, place, level, body, count=None, axis="loop"):
        """`body` gives pairs of a memory and the effect that writes it. So does this."""
        counter = self.bind(f"range {count or self.counts[level]} axis={level or axis}")
        before = {memory: memory.version for memory in self.writable()}
        writes = body(place.within(level, counter))
        end = self.bind(f"end {' '.join(dict.fromkeys(e for _, e in writes))} {counter}")
        changed = [memory for memory in dict.fromkeys(m for m, _ in writes) if memory in before]
        for memory in changed:
            memory.version = self.bind(f"after {before[memory]} {end}")
        return [(memory, end) for memory in changed]

    def writable(self):
        return [*self.results, *self.private, *filter(None, [self.sums])]

    def kernels(self, place):
        writes = []
        for _ in range(self.rng.randint(1, 2)):
            self.target = self.rng.choice(self.results)
            writes += self.loop(place, "global", self.block)
        return writes

    def block(self, place):
        """The digit rule wants the same terms in all writes to a buffer, so each has one phase."""
        self.private = [self.owned("alloc", ("local",)) for _ in range(self.rng.randint(1, 2))]
        self.may_multiply = self.has_warps
        if self.rng.random() < 0.6:
            self.private.append(
                self.owned("alloc", ("local",), is_interleaved=False, is_shared=False)
            )
        writes = self.phases(place) + self.phase(place, self.target)
        self.private = []
        return writes

    def phases(self, place):
        writes = []
        for _ in range(self.rng.randint(1, 3)):
            chance = self.rng.random()
            if chance < 0.25 and not place.loops:
                writes += self.loop(place, None, self.phases, self.rng.randint(1, 3))
            elif chance < 0.6 and self.may_multiply:
                self.may_multiply = False
                writes += self.loop(place, "warp", self.tile, self.counts["local"] // 32)
            else:
                writes += self.phase(place, self.rng.choice(self.private))
        return writes

    def phase(self, place, memory):
        # Every thread reads this before the phase, which may overwrite it.
        shared = [each for each in self.private if each.is_shared]
        self.early = self.anywhere(self.rng.choice(shared), place, "global")
        return self.loop(place, "local", lambda inner: self.cells(inner, memory))

    def cells(self, place, memory):
        if not memory.is_interleaved and self.rng.random() < 0.3:
            view = self.own(memory, place, None, f"[{memory.width}]")
            values = (self.value(memory, place) for _ in range(memory.width))
            return [(memory, self.store(memory, view, f"[{' '.join(values)}]"))]

        def cell(inner):
            view = self.own(memory, inner, inner.loops[-1], "[]")
            old = self.bind(f"load {view}")
            new = self.bind(f"add {old} {self.value(memory, inner)}")
            return [(memory, self.store(memory, view, new))]

        return self.loop(place, None, cell, memory.width, self.rng.choice(["loop", "upcast"]))

    def store(self, memory, view, value):
        effect = self.bind(f"store {view} {value}")
        memory.version = self.bind(f"after {memory.version} {effect}")
        return effect

    def tile(self, place):
        ranges, warps = place.ranges, self.counts["local"] // 32
        terms = [(ranges["warp"], TILE), (ranges["global"], warps * TILE)]
        if "device" in ranges:
            terms.append((ranges["device"], self.counts["global"] * warps * TILE))
        sums = self.bind(f"shrink {self.sums.version} {self.offset(terms)} []")
        mixed = self.mixture(place, "warp")
        if self.rng.random() < 0.5:
            mixed = self.anywhere(self.tables[0], place, "warp")[1]
        starts = (self.offset([(self.bind(f"mod {mixed} {n}"), 32)]) for n in (7, 3))
        a, b = (self.bind(f"shrink {self.bytes.version} {start} []") for start in starts)
        lda, ldb = self.rng.choices([16, 32], k=2)
        effect = self.bind(f"mma {sums} {a} {b} lda={lda} ldb={ldb} ldc=16")
        self.sums.version = self.bind(f"after {self.sums.version} {effect}")
        return [(self.sums, effect)]

    # Values

    def offset(self, terms):
        total = "0"
        for base, factor in terms:
            total = self.bind(f"add {total} " + self.bind(f"mul {base} {factor}"))
        return total

    def own(self, memory, place, cell, shape):
        terms, step = [], 1
        order = ["local", None] if memory.is_interleaved else [None, "local"]
        for level in order + [each for each in ("global", "device") if each in memory.levels]:
            if counter := place.ranges.get(level) if level else cell:
                terms.append((counter, step))
            step *= self.counts[level] if level else memory.width
        return self.bind(f"shrink {memory.version} {self.offset(terms)} {shape}")

    def mixture(self, place, level):
        """An integer that depends on all the loops around it, as each `end` requires."""
        counters = [place.ranges[level], *place.ranges.values(), *place.loops]
        return self.offset((each, self.rng.choice([1, 1, 2, 3, -1])) for each in counters)

    def anywhere(self, memory, place, level="local"):
        position = self.mixture(place, level)
        if self.rng.random() < 0.2:
            position = self.anywhere(self.tables[0], place, level)[1]
        offset = self.bind(f"mod {position} {memory.length}")
        return memory.dtype, self.bind("load " + self.bind(f"shrink {memory.version} {offset} []"))

    def value(self, target, place):
        mixed = self.bind(f"cast {self.mixture(place, 'local')} dtype={target.dtype}")
        return self.bind(f"add {mixed} {self.scalar(target, place, 2)}")

    def scalar(self, target, place, depth):
        rng, dtype = self.rng, target.dtype
        if depth and rng.random() < 0.7:
            a, b = (self.scalar(target, place, depth - 1) for _ in range(2))
            b = self.literal(dtype) if rng.random() < 0.2 else b
            own = ["fdiv", "exp2", "sqrt"] if dtype == "f32" else ["div", "mod", "shl", "xor"]
            op = rng.choice(["add", "sub", "mul", "max", "where", "index", *own])
            if op == "where":
                return self.bind(f"where {self.bind(f'cmplt {a} {b}')} {b} {a}")
            if op == "index":
                which = self.bind(f"mod {self.mixture(place, 'local')} 2")
                return self.bind(f"index {rng.choice([f'[{a} {b}]', self.table(dtype)])} {which}")
            op = "add" if op == "fdiv" and not b.startswith("%") else op
            return self.bind(f"{op} {a}" if op in ("exp2", "sqrt") else f"{op} {a} {b}")
        source = rng.choice([*self.tables, *self.results, *self.private])
        if source is target or source is self.target:
            kind, value = self.early
        elif source in self.tables or (source in self.private and source.is_shared):
            kind, value = self.anywhere(source, place)
        else:
            cell = self.bind(f"mod {place.ranges['global']} {source.width}")
            view = self.own(source, place, rng.choice([cell, None]), "[]")
            kind, value = source.dtype, self.bind(f"load {view}")
        if kind == "f32" and dtype == "i32" and rng.random() < 0.5:
            return self.bind(f"bitcast {value} dtype=i32")
        return self.bind(f"cast {value} dtype={dtype}")

    def table(self, dtype):
        return f"[{self.literal(dtype)} {self.literal(dtype)}]"
