"""`rearrange` against einops, and the solver in both directions."""

from random import Random

import einops
import numpy as np
import pytest
from support import backends, onnx_runs
from support.extent import some_of

import shapewright as sw
from fuzzing.arguments import guess_rearrangement

PATTERNS = [
    ("b c (h p) (w q) -> (b h w) (p q) c", (2, 3, 4, 6), {"p": 2, "q": 3}),
    ("(b n) t c -> b (n t) c", (6, 2, 3), {"n": 3}),
    ("b (x y) -> y x b", (2, 6), {"x": 2}),
    ("b ... c -> b c ...", (2, 3, 4, 5), {}),
    ("b ... c -> b (...) c", (2, 3, 4, 5), {}),
    ("b ... c -> (c ... b)", (2, 3), {}),
    ("b ... c -> b (...) c", (2, 3), {}),
    ("... (h d) -> ... h d", (2, 3, 8), {"h": 2, "d": 4}),
    ("b 1 c () -> b () (c 1) 1", (2, 1, 3, 1), {}),
    ("b (c d e) (f g) (h i) -> i h g f e d c b", (2, 8, 4, 6), {"c": 2, "d": 2, "f": 2, "h": 3}),
]


def call(pattern, lengths):
    return f"rearrange({pattern!r}, {', '.join(f'{k}={n}' for k, n in lengths.items())})"


def numbers(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(("pattern", "shape", "lengths"), PATTERNS)
def test_it_moves_elements_as_einops_does(pattern, shape, lengths):
    plan = backends.plan_of(call(pattern, lengths), ("B", *shape[1:]))
    expected = einops.rearrange(numbers(shape), pattern, **lengths)
    backends.assert_gives(expected, plan, {}, numbers(shape))
    assert sw.Plan.from_json(plan.to_json()).to_json() == plan.to_json()
    onnx_runs.assert_agrees(plan)


@pytest.mark.parametrize("seed", some_of(range(600), 60))
def test_a_random_pattern_is_solved_from_either_end(seed):
    rng = Random(seed)
    shape = tuple(rng.choices([1, 2, 3, 4, 6], k=rng.randint(1, 5)))
    lengths = guess_rearrangement(rng, shape)
    pattern = lengths.pop("pattern")
    expected = einops.rearrange(numbers(shape), pattern, **lengths)
    plan = backends.plan_of(call(pattern, lengths), shape)
    backends.assert_gives(expected, plan, {}, numbers(shape), ["interpreter"])
    hidden = list(shape)
    hidden[rng.randrange(len(shape))] = "?"
    backwards = backends.plan_of(call(pattern, lengths), hidden, expected.shape)
    assert backwards.semantic_digest == plan.semantic_digest


@pytest.mark.parametrize(
    "lengths", ["", ", h=H // 2, w=W // 2", ", b=B, h=H // 2", ", b=B, w=W // 2"]
)
def test_axes_of_any_size_come_out_of_the_batch_again(lengths):
    plan = sw.resolve(f"""
        input([B, 3, H, W])
        rearrange("b c (h p) (w q) -> (b h w) (p q) c", p=2, q=2)
        x + rearrange("(b h w) (p q) c -> b c (h p) (w q)", p=2{lengths})
    """)
    assert plan.requirements == ("H % 2 == 0", "W % 2 == 0")
    x = numbers((2, 3, 4, 6))
    backends.assert_gives(2 * x, plan, {}, x)


def test_the_order_of_keywords_is_not_in_the_digest():
    plans = [
        backends.plan_of(f'rearrange("b (p q) -> b q p", {lengths})', ("B", 6))
        for lengths in ("p=2", "q=3", "q=3, p=2", "p=..., q=3")
    ]
    assert len({plan.semantic_digest for plan in plans}) == 1


def test_a_python_function_gives_the_same_plan():
    def network(x):
        return sw.ops.rearrange(x, "b (x y) -> (b y) x", x=2)

    written = backends.plan_of('rearrange("b (x y) -> (b y) x", x=2)', ("B", 6))
    assert sw.resolve_callable(network, input_shape=("B", 6)).semantic_digest == (
        written.semantic_digest
    )


@pytest.mark.parametrize(
    ("pattern", "lengths", "code", "message"),
    [
        ("b c", {}, "E_ARGUMENT", "needs one ->"),
        ("b c -> b", {}, "E_ARGUMENT", "has c only on the left"),
        ("b c -> b c ...", {}, "E_ARGUMENT", "has ... only on the right"),
        ("b c -> b c c", {}, "E_ARGUMENT", "has c twice on the right"),
        ("b (c 2) -> b c 2", {}, "E_ARGUMENT", "has the number 2"),
        ("b ((c)) -> b c", {}, "E_ARGUMENT", "nested or do not match"),
        ("b (c -> b c", {}, "E_ARGUMENT", "not closed"),
        ("b, c -> c, b", {}, "E_ARGUMENT", "'b,', which cannot name an axis"),
        ("b (...) -> b ...", {}, "E_ARGUMENT", "in brackets on the left"),
        ("b c -> c b", {"d": 2}, "E_ARGUMENT", "has no axis d: it names b and c"),
        ("b (c d) -> b c d", {"d": 2.5}, "E_ARGUMENT", "d must be an integer"),
        ("b (c d) -> b c d", {"d": 4}, "E_CONSTRAINT", "which is (c d), to be a multiple of 4"),
        ("b c d -> b d c", {}, "E_CONSTRAINT", "the rank of x to be 3"),
        ("b c d ... -> b d c ...", {}, "E_CONSTRAINT", "to be at least 3"),
        ("b 1 -> b", {}, "E_CONSTRAINT", "axis 1 of x to be 1"),
        ("b (c d) -> b c d", {}, "E_AMBIGUOUS", "nothing determines"),
    ],
)
def test_what_einops_refuses_is_refused(pattern, lengths, code, message):
    with pytest.raises((einops.EinopsError, ValueError, TypeError)):
        einops.rearrange(numbers((2, 6)), pattern, **lengths)
    with pytest.raises(sw.ShapewrightError) as refusal:
        backends.plan_of(call(pattern, lengths), ("B", 6))
    assert (refusal.value.code, message in refusal.value.message) == (code, True), refusal.value


def refusal_of(text):
    with pytest.raises(sw.ShapewrightError) as refusal:
        sw.resolve(text)
    return refusal.value


def test_a_length_that_does_not_divide_is_mended_by_its_keyword():
    error = refusal_of('input([B, 8, 30])\nrearrange("b (c d) (h p) -> b c d h p", d=2, p=4)')
    assert error.fix.startswith("p=5 would fit")
    assert [(edit.span.text, edit.replacement) for edit in error.edits] == [("4", "5")]


def test_a_missing_length_is_asked_for_by_name():
    error = refusal_of('input([B, 12])\nrearrange("b (c d) -> b c d")')
    assert error.message == "nothing determines c of rearrange: it could be 1, 2 or 3"
    assert error.fix == "give it, as in c=1"
    error = refusal_of("""
        input([B, H, W])
        rearrange("b h w -> (b h w) 1")
        rearrange("(b h w) 1 -> b h w")
    """)
    assert error.fix == "give enough of b, h and w, as in b=x.shape[0]"
