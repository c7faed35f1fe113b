"""The edges of the format's rules: what is just valid, and what is just not."""

import pytest

from shapewright import uir
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.intervals import interval

WHOLE = (-(2**31), 2**31 - 1)
GIVEN = """
    %m = buffer 2048 dtype=i32 slot=0   %m0 = shrink %m 0 []   %any = load %m0
    %bytes = buffer 1024 dtype=i8 slot=1   %b0 = shrink %bytes 0 []   %byte = load %b0
    %x = param [] [-3 5] slot=0 dtype=i32   %y = param [] [2 4] slot=1 dtype=i32
"""


def refusal(text):
    with pytest.raises(ShapewrightError) as caught:
        uir.parse(text)
    return caught.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%r = sub %x %x", (-8, 8)),
        ("%r = mul %x %x", (-15, 25)),
        ("%r = add %x 2147483643", WHOLE),
        ("%r = div %x -2", (-3, 1)),
        ("%r = div %x 0", (-1, -1)),
        ("%r = div %x %y", WHOLE),
        ("%r = div %any -1", WHOLE),
        ("%r = mod %x 0", (-3, 5)),
        ("%r = mod %y 5", (2, 4)),
        ("%r = mod %y 4", (0, 3)),
        ("%r = mod %x -4", (-3, 0)),
        ("%r = xor 5 3", (6, 6)),
        ("%r = xor %y 0", WHOLE),
        ("%r = shl %x %y", (-48, 80)),
        ("%r = shl 1 33", (2, 2)),
        ("%r = shl 1 %x", WHOLE),
        ("%r = cmplt %x 6", (1, 1)),
        ("%r = cmplt %y 2", (0, 0)),
        ("%r = cmplt 1.0 2.0", (0, 1)),
        ("%r = add true true", (1, 1)),
        ("%r = cast %y dtype=bool", (1, 1)),
        ("%r = cast %byte dtype=i32", (-128, 127)),
        ("%a = mul %y 100  %r = cast %a dtype=i8", (-128, 127)),
        ("%r = cast 1.0 dtype=i32", WHOLE),
        ("%c = cmplt %x 0  %r = where %c 0 %x", (-3, 5)),
        ("%c = cmplt %y 9  %r = where %c %y %any", (2, 4)),
        ("%r = index [%y 9] 0", (2, 9)),
        ("%r = call %x 0", (-3, 5)),
        ("%r = detach 1", WHOLE),
        ("%r = stage 1", WHOLE),
        ("%r = bitcast 1 dtype=i32", WHOLE),
        ("%r = expand 1 [2]", WHOLE),
        ("%r = range %y", (0, 3)),
        ("%r = range -5", (0, 0)),
    ],
)
def test_interval(text, expected):
    assert interval(uir.parse(GIVEN + text).bindings["r"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeff%a = 1 # caf\xe9",
        "%a\n=\nadd\n1\n2 %b=%a",
        "%a = [[1 2][3 4]]",
        "%a = [1. -.5 2e-3 1E+3 -inf nan 1e99]",
        "%a = [0x7fffffff -2147483648 007]",
        "%s = [1 2]  %a = reshape [1 2] %s",
        "%a = const true dtype=f32",
        "%a = reshape [1] []",
        "%a = expand 1 [1]",
        GIVEN + "%a = where true %byte %byte  %p = pad [%a] [1 1]",
        GIVEN + "%r = range 3  %v = shrink %m %r [2]  %l = load %v  %a = index [%l %l] 1 0",
    ],
)
def test_valid(text):
    assert uir.parse(text).bindings or not text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%a = 0x80000000", "does not fit"),
        ("%a = add 1 +1", "expected a literal"),
        ("%a = add 1 1_0", "expected a literal"),
        ("%a = add 1 -0x1", "expected a literal"),
        ("%a = ADD 1 1", "no op ADD"),
        ("%a = add 1\xa01", "NO-BREAK SPACE"),
        ("%a = add 1\f1", "U+000C"),
        ("%a = cast 1 dtype = f32", "unexpected"),
        ("%a = []", "only a shape"),
        ("%a = [1 2", "never closed"),
        ("%a = 1 2", "stands alone"),
        ("%a = reshape [1] [1] shape=[1]", "takes 1 operand"),
        ("%n = 1  %a = reshape [1] shape=[%n]", "not names"),
        ("%n = 1  %a = buffer 1 dtype=i32 slot=%n", "not names"),
        ("%a = const 1.0 dtype=i32", "float literal"),
        ("%a = const 1 dtype=i8", "not i8"),
        ("%a = cast 1.0 dtype=i8", "cast to i8"),
        ("%a = param 0 dtype=i8", "not i8"),
        ("%a = param [2 2] slot=0 dtype=i32", "rank 0 or 1"),
        ("%a = param [] [1 0] slot=0 dtype=i32", "lower limit"),
        ("%a = buffer 1 [128] dtype=i8 slot=0", "not a value of i8"),
        ("%a = expand 1 []", "can't expand"),
        ("%a = cast 1 dtype=i64", "no dtype i64"),
        ("%a = iota 3", "published format"),
        ("%a = pad [1] [1 1] value=2", "takes no value="),
        ("\n#!uir extended\n%a = iota 3", "published format"),
        (GIVEN + "%p = param 0 dtype=i32  %f = add %p %x  %c = call %f 1", "two different params"),
        (GIVEN + "%c = call %y 1", "has no argument"),
        (GIVEN + "%r = range 3  %v = shrink [1 2 3] %r [1]", "open range"),
        (GIVEN + "%r = range 3  %v = add [%r] [1]", "open range"),
        (GIVEN + "%r = range 3  %v = call %x %r", "open range"),
        (GIVEN + "%r = range 3  %v = assert %r 0", "open range"),
        (GIVEN + "%s = store %m0 1  %a = after %m0 %s", "not a view"),
        (GIVEN + "%s = assert 1 1  %a = after %m %s", "needs an effect"),
        (GIVEN + "%s = store %m0 1  %a = after %bytes %s", "version that its store writes"),
        ("%g = gradient 1.0 1.0", "not a literal"),
        (
            GIVEN + "%v = [1.0 2.0]  %i = mod %any 2  %e = index %v %i  %g = gradient %e %v",
            "literal offsets",
        ),
    ],
)
def test_invalid(text, message):
    error = refusal(text)
    assert message in error.message
    assert error.span is not None


def nest(ranges, offset, shape="[]", value="1"):
    """A store at `%at`, inside the loops `%r0`, `%r1`, ... from the outermost in."""
    lines = [GIVEN, *(f"%r{depth} = range {words}" for depth, words in enumerate(ranges))]
    lines += [offset, f"%cell = shrink %m %at {shape}  %e{len(ranges)} = store %cell {value}"]
    lines += [f"%e{depth} = end %e{depth + 1} %r{depth}" for depth in reversed(range(len(ranges)))]
    return "\n".join([*lines, "%m1 = after %m %e0"])


GRID = ["2 axis=global", "8 axis=local"]
ROWS = "%row = mul {} %r0  %at = add %row %r1"
DIGITS = """
    %g = mul %r0 64  %q = div %r1 4  %p = mod %r1 {}  %h = mul %p 2  %l = add %q %h  %at = add %g %l
"""


@pytest.mark.parametrize(
    ("valid", "invalid", "message"),
    [
        (
            nest(["2 axis=thread", "4"], ROWS.format(4)),
            nest(["2 axis=thread", "5"], ROWS.format(4)),
            "slice of 4",
        ),
        (
            nest(["2 axis=thread"], "%at = mul %r0 2", "[2]", "[1 2]"),
            nest(["2 axis=thread"], "%at = add %r0 %r0", "[2]", "[1 2]"),
            "exactly one term",
        ),
        (
            nest(["2 axis=thread"], "%at = mul %r0 2"),
            nest(["2 axis=thread"], "%at = shl %r0 1"),
            "bare, or times",
        ),
        (
            nest(["2", "4 axis=thread"], "%row = mul %r1 2  %at = add %row %r0"),
            nest(["2 axis=thread", "4 axis=thread"], ROWS.format(4)),
            "can't be inside",
        ),
        (
            nest(["2 axis=device", "4"], ROWS.format(1024)),
            nest(["2", "4 axis=device"], ROWS.format(4)),
            "can't be inside",
        ),
        (nest(GRID, ROWS.format(8)), nest(GRID, ROWS.format(7)), "steps by 7"),
        (nest(GRID, DIGITS.format(4)), nest(GRID, DIGITS.format(3)), "which iteration"),
        (nest(GRID, ROWS.format(8)), nest([GRID[0], "8"], ROWS.format(8)), "belongs in a local"),
        (nest(GRID, ROWS.format(8)), nest(["2", GRID[1]], ROWS.format(8)), "inside a global"),
    ],
    ids=lambda text: text if len(text) < 30 else "",
)
def test_axes(valid, invalid, message):
    assert uir.parse(valid).body
    assert message in refusal(invalid).message


def test_a_failed_proof_shows_the_interval_its_derivation_and_the_size():
    text = "%m = buffer 4 dtype=i32 slot=0\n%c = shrink %m 0 []\n%i = load %c\n"
    error = refusal(text + "%k = mod %i 3\n%at = add %k 1\n%v = shrink %m %at [2]")
    assert error.span.line == 6
    assert error.message == "the offset lies in [1, 3], and 3 + 2 exceeds the size 4"
    assert [(note.span.line, note.message) for note in error.notes] == [
        (5, "%at is in [1, 3]: add [0, 2] 1"),
        (4, "%k is in [0, 2]: mod [-2147483648, 2147483647] 3"),
        (3, "%i is in [-2147483648, 2147483647]: nothing is known of what load gives"),
    ]
