"""Seeded random `.uir` texts that read and write memory in nested loops."""

import random

LENGTH = 12


def random_loops(seed):
    """A valid program over three i32 buffers and an alloc, whose stores and loads alias freely."""
    writer = _Writer(random.Random(seed))
    versions = [writer.buffer(slot) for slot in range(3)]
    versions.append(writer.bind(f"alloc {LENGTH} dtype=i32"))
    for _ in range(writer.rng.randint(1, 4)):
        writer.statement(versions, [])
    writer.bind(f"after {versions[2]} " + writer.copy(versions[2], versions[3]))
    return "\n".join(writer.lines)


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.lines = []
        self.early = []
        """Values from outside any loop, which may be used after their memory has changed."""

    def bind(self, text):
        self.lines.append(f"%n{len(self.lines)} = {text}")
        return f"%n{len(self.lines) - 1}"

    def buffer(self, slot):
        data = " ".join(str(self.rng.randint(-5, 9)) for _ in range(LENGTH))
        return self.bind(f"buffer {LENGTH} [{data}] dtype=i32 slot={slot}")

    def copy(self, target, source):
        old, added = self.bind(f"load {target}"), self.bind(f"load {source}")
        return self.bind(f"store {target} " + self.bind(f"add {old} {added}"))

    def view(self, version, counters, width, source=None):
        """At an offset that is a literal, follows the loops, or is loaded from `source`."""
        choices = LENGTH - (width or 1) + 1
        offset = self.rng.randrange(choices)
        if source and self.rng.random() < 0.2:
            offset = self.bind("load " + self.view(source, counters, None))
        for counter in self.rng.sample(counters, self.rng.randint(0, len(counters))):
            scaled = self.bind(f"mul {counter} {self.rng.choice([1, 1, 2, -1])}")
            offset = self.bind(f"add {scaled} {offset}")
        if not isinstance(offset, int):
            offset = self.bind(f"mod {offset} {choices}")
        return self.bind(f"shrink {version} {offset} shape=[{width or ''}]")

    def scalar(self, versions, counters, depth=2):
        chance = self.rng.random()
        if depth and chance < 0.5:
            left, right = (self.scalar(versions, counters, depth - 1) for _ in range(2))
            return self.bind(
                f"{self.rng.choice(['add', 'add', 'mul', 'max', 'div'])} {left} {right}"
            )
        if chance < 0.65:
            return self.rng.choice([*counters, *self.early, "3"])
        width = self.rng.choice([None, None, 3])
        version, source = self.rng.choices(versions, k=2)
        value = self.bind("load " + self.view(version, counters, width, source))
        value = self.bind(f"index {value} {self.rng.randrange(width)}") if width else value
        self.early += [value] * (not counters)
        return value

    def statement(self, versions, counters):
        """Move one storage on to its next version."""
        which = self.rng.randrange(len(versions))
        versions[which] = self.bind(
            f"after {versions[which]} {self.effect(versions, which, counters)}"
        )

    def effect(self, versions, which, counters):
        if len(counters) < 3 and self.rng.random() < 0.55:
            bound = self.rng.choice([0, 1, 2, 3, 5, None])
            if bound is None:
                cell = self.bind("load " + self.view(self.rng.choice(versions), [], None))
                bound = 2 if counters else self.bind(f"mod {cell} 4")
            counters = [*counters, self.bind(f"range {bound}")]
            inner = list(versions)
            if self.rng.random() < 0.4:
                first = self.effect(inner, which, counters)
                inner[which] = self.bind(f"after {inner[which]} {first}")
            return self.bind(f"end {self.effect(inner, which, counters)} {counters[-1]}")
        width = self.rng.choice([None, None, 2, 4])
        if width and self.rng.random() < 0.5:
            value = self.bind("load " + self.view(self.rng.choice(versions), counters, width))
        else:
            parts = [self.scalar(versions, counters) for _ in range(width or 1)]
            value = f"[{' '.join(parts)}]" if width else parts[0]
        # The offset depends on every loop around it, as each `end` requires.
        offset = "0"
        for counter in counters:
            offset = self.bind(
                f"add {offset} " + self.bind(f"mul {counter} {self.rng.randint(0, 2)}")
            )
        offset = self.bind(f"mod {offset} {LENGTH - (width or 1) + 1}")
        target = self.bind(f"shrink {versions[which]} {offset} shape=[{width or ''}]")
        return self.bind(f"store {target} {value}")
