"""A damaged program is refused with a coded error, or else means the same to both back ends."""

import random
import re

from support.random_programs import same_bits
from support.uir_cases import VALID_CASES

from shapewright import uir
from shapewright.diagnostics import ShapewrightError

SOURCES = [case["source"] for case in VALID_CASES if len(case["source"]) < 1500]
PIECE = re.compile(r"#.*|[\w%.+-]+|\S")
WORDS = ["0", "-1", "1", "2", "33", "0.5", "true", "[]", "[1]", "i8", "bool", "thread", "global"]
WORDS += ["add", "max", "mod", "stack", "load", "after", "end", "call", "gradient", "detach"]


def mutated(seed):
    """A valid case with one word replaced, mostly by another of its kind."""
    rng = random.Random(seed)
    text = rng.choice(SOURCES)
    pieces = [each for each in PIECE.finditer(text) if each[0][0] not in "#=[]"]
    old = rng.choice(pieces)
    earlier = [each[0] for each in pieces if each.end() < old.start() and each[0][0] == "%"]
    new = rng.choice(earlier if old[0][0] == "%" and earlier else WORDS)
    return text[: old.start()] + new + text[old.end() :]


def outcome(program, backend):
    try:
        return list(uir.run(program, backend=backend, threads=2).buffers.values()), None
    except uir.AssertFailedError as error:
        return [], error.name


def check(seed):
    """Whether the program was valid."""
    try:
        program = uir.parse(mutated(seed))
    except ShapewrightError as error:
        assert error.span is not None, seed
        return False
    (actual, failed), (expected, wanted) = (outcome(program, b) for b in ("native", "interpreter"))
    assert failed == wanted and all(map(same_bits, actual, expected)), seed
    assert "void kernel(" in uir.render(program)
    return True


def test_mutations():
    assert sum(map(check, range(500))) > 20
