"""The Python interface, and faults that other compilers have had, on both back ends."""

import numpy as np
import pytest

import shapewright as sw
from shapewright import dims, uir
from shapewright.compiler import Options
from shapewright.compiler.kernels.kernel import kernels_in
from shapewright.compiler.pipeline import to_kernels
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import NUMPY_DTYPES
from shapewright.ir.interpreter import interpret
from shapewright.ir.numerics import Numerics
from shapewright.runtime import TARGETS

DOUBLE = """
    %m = buffer 2 dtype=f32 slot=4  %x = load %m  %y = add %x %x  %s = store %m %y  %z = after %m %s
"""


@pytest.fixture(params=["interpreter", "native"])
def backend(request):
    return request.param


def result_of(text, backend, **inputs):
    program = uir.parse(f"#!uir extended\n{text}\n%result = output %y")
    return uir.run(program, inputs=inputs, backend=backend).outputs["result"].tolist()


def test_buffers_go_in_and_come_back_and_the_callers_stay(backend):
    runner, given = uir.Runner(uir.parse(DOUBLE), backend=backend), np.float32([1, 2])
    assert runner({4: given}).buffers[4].tolist() == [2, 4]
    assert runner({4: given[::-1]}).buffers[4].tolist() == [4, 2]
    assert runner().buffers[4].tolist() == [0, 0]
    assert given.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("buffers", "message"),
    [({0: [1.0]}, "no slot 0"), ({4: [1.0]}, "2 elements, not 1"), ({4: np.ones(2)}, "float64")],
)
def test_wrong_buffers_are_refused(buffers, message, backend):
    with pytest.raises(ShapewrightError, match=message):
        uir.run(uir.parse(DOUBLE), buffers, backend=backend)


def test_the_first_failed_assert_says_where_it_differs(backend):
    program = uir.parse("%a = assert 1 1  %b = assert [1 2 3] [1 5 6]  %c = assert 1 2")
    with pytest.raises(uir.AssertFailedError, match=r"2 is not 5 at \[1\]") as caught:
        uir.run(program, backend=backend)
    assert caught.value.name == "b"


def test_one_program_serves_every_size(backend):
    text = "%T = symbol low=2  %x = input [{T}] dtype=i32  %w = window %x axis=0 size=2"
    text += " %t = permute %w [1 0]  %y = reduce %t op=add"
    assert result_of(text, backend, x=[1, 2]) == [3]
    assert result_of(text, backend, x=[1, 2, 4]) == [3, 6]
    with pytest.raises(ShapewrightError, match="T = 1 is outside its range"):
        result_of(text, backend, x=[1])


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_from_data_is_checked(index, backend):
    with pytest.raises(ShapewrightError, match=f"index {index} is outside a table of 3"):
        result_of("%i = input [2] dtype=i32  %y = gather [4 5 6] %i", backend, i=[0, index])


def test_a_pad_does_not_move_across_arithmetic(backend):
    given = "%x = input [2] dtype=f32 "
    assert result_of(given + "%e = exp2 %x  %y = pad %e [1 1]", backend, x=[0, 1]) == [0, 1, 2, 0]
    quotient = given + "%q = fdiv [1.0 2.0] %x  %y = pad %q [1 1]"
    assert result_of(quotient, backend, x=[2, 4]) == [0, 0.5, 0.5, 0]


def test_division_floors_and_never_traps(backend):
    text = "%a = input [4] dtype=i32  %b = input [4] dtype=i32"
    text += " %q = div %a %b  %r = mod %a %b  %y = [%q %r]"
    found = result_of(text, backend, a=[-7, 7, -7, -(2**31)], b=[2, -2, -2, -1])
    assert found == [[-4, -4, 3, -(2**31)], [1, -1, -1, 0]]


@pytest.mark.parametrize("divisor", [2, -2, 3])
def test_division_floors_inside_an_index(divisor, backend):
    program = uir.parse(f"""
        %m = buffer 15 dtype=i32 slot=0   %r = range 15   %n = add %r -7
        %q = div %n {divisor}   %rest = mod %n {divisor}   %sum = add %q %rest   %at = add %sum 6
        %picked = index [{" ".join(map(str, range(13)))}] %at
        %c = shrink %m %r []   %s = store %c %picked   %e = end %s %r   %m1 = after %m %e
    """)
    expected = [sum(divmod(n, divisor)) + 6 for n in range(-7, 8)]
    assert uir.run(program, backend=backend).buffers[0].tolist() == expected


def test_offsets_have_64_bits():
    text = "%x = input [32769 65536] dtype=i8  %last = index %x 32768 65535  %y = output %last"
    options = Options(TARGETS["avx2"], Numerics.EXACT, threads=1)
    kernels = to_kernels(uir.parse(f"#!uir extended\n{text}"), options)
    offsets = [read.index[0] for kernel in kernels_in(kernels.items) for read in kernel.reads]
    assert [dims.bounds(offset)[0] for offset in offsets] == [2147549183]


@pytest.mark.parametrize(
    ("source", "declared", "shape"),
    [
        (
            "conv(4, kernel_size=3); batch_norm(); relu(); max_pool(2); flatten(); linear(3)",
            ("B", 2, 6, 6),
            (2, 2, 6, 6),
        ),
        ("resblock(4, stride=2); global_avg_pool(); softmax()", ("B", 2, "H", "H"), (1, 2, 5, 5)),
        ("layer_norm(); attention(2, causal=True); gelu()", ("B", "T", 8), (2, 3, 8)),
    ],
    ids=["classifier", "any size", "attention"],
)
def test_a_lowered_network_parses_back_and_runs(source, declared, shape, backend):
    program = sw.resolve(source, input_shape=declared).lower()
    parsed = uir.parse(uir.format_program(program))
    assert parsed == program
    rng = np.random.default_rng(0)
    inputs = {"x": rng.standard_normal(shape, np.float32)}
    weights = {
        name: rng.random(node.shape).astype(NUMPY_DTYPES[node.dtype])
        for name, node in program.weights.items()
    }
    found = uir.run(parsed, inputs=inputs, weights=weights, backend=backend).outputs
    for name, expected in interpret(program, inputs | weights).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-6)


def test_text_and_arrays_without_keys_are_refused():
    text, array = "%b = buffer 2 dtype=f32 slot=0", np.float32([1, 2])
    for function in uir.run, uir.simplify, uir.render, uir.render_cuda, uir.format_program:
        with pytest.raises(ShapewrightError, match="a program is needed, not str"):
            function(text)
    for function in uir.parse, uir.parse_file:
        with pytest.raises(ShapewrightError, match="is needed, not NoneType"):
            function(None)
    for buffers in (array, [array]):
        with pytest.raises(ShapewrightError, match="a dict from each slot"):
            uir.run(uir.parse(text), buffers)
