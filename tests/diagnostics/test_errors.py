import pickle

from shapewright.diagnostics import (
    Edit,
    Expansion,
    Note,
    ShapewrightError,
    Source,
    Span,
    closest,
    combine,
    ordinal,
)

SOURCE = Source("net.hndl", "h = relu()\nconv(8, 3)\ngelu()\ntanh()\nadd(h, relu())\n")


def full_error():
    return ShapewrightError(
        "E_CONSTRAINT",
        "the inputs differ",
        span=Span(SOURCE, 5, 1, 5, 15, iterations=((0, 3), (1, 2))),
        label="8 against 6",
        node="n5",
        notes=[Note("shrinks 8 to 6", Span(SOURCE, 2, 1, 2, 11)), Note("add never broadcasts")],
        fix="padding=1 would fit",
        edits=[Edit(Span(SOURCE, 2, 10, 2, 10), ", padding=1")],
    )


def test_excerpt():
    assert str(full_error()).split("\n") == [
        "E_CONSTRAINT (node n5; line 5, column 1, iteration 0 of 3, 1 of 2): the inputs differ",
        " --> net.hndl:5:1",
        "  |",
        "2 | conv(8, 3)",
        "  | ---------- shrinks 8 to 6",
        "...",
        "5 | add(h, relu())",
        "  | ^^^^^^^^^^^^^^ 8 against 6",
        "  = note: add never broadcasts",
        "  = fix: padding=1 would fit",
        "2 + conv(8, 3, padding=1)",
    ]


def test_absent_parts_are_left_out():
    assert str(ShapewrightError("E_X", "bad")) == "E_X: bad"
    assert str(ShapewrightError("E_X", "bad", node="a", line=2)) == "E_X (node a; line 2): bad"


def test_macro_calls_are_shown():
    call = Expansion("block", 2, Span(SOURCE, 3, 1, 3, 7))
    error = ShapewrightError("E_X", "bad", span=Span(SOURCE, 2, 1, 2, 5, expansion=call))
    assert "3 | gelu()\n  | ------ in the third call of block" in str(error)


def test_pickle_keeps_everything():
    error = combine([full_error(), ShapewrightError("E_NAME", "another")])
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert [one.code for one in error.errors] == ["E_CONSTRAINT", "E_NAME"]


def test_a_fault_in_a_loop_is_reported_once():
    spans = [Span(SOURCE, 1, 1, 1, 2, iterations=((i, 3),)) for i in range(3)]
    error = combine(ShapewrightError("E_X", f"bad {span.iterations}", span=span) for span in spans)
    assert len(error.errors) == 1


def test_carets_line_up_after_tabs_and_wide_characters():
    source = Source("a", "\t漢 = bad\x1b[2J")
    text = str(ShapewrightError("E_X", "bad", span=Span(source, 1, 6, 1, 9)))
    assert text.endswith("  | " + " " * 9 + "^^^")
    assert "\x1b" not in text


def test_long_lines_are_cut_around_the_caret():
    source = Source("a", "x" * 5000 + "bad" + "y" * 5000)
    *_, line, carets = str(ShapewrightError("E_X", "", span=Span(source, 1, 5001, 1, 5004))).split(
        "\n"
    )
    assert len(line) < 200
    assert line.index("bad") == carets.index("^")


def test_colour_is_opt_in():
    assert "\x1b[" in full_error().render(color=True)
    assert "\x1b[" not in str(full_error())


def test_wording():
    assert [ordinal(n) for n in (3, 11, 22, 113)] == ["third", "11th", "22nd", "113th"]
    assert closest("ReLU", ["relu", "gelu"]) == "relu"
    assert closest("banana", ["relu"]) is None
