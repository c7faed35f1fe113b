"""Products of bytes are exact with every instruction, whether or not this machine has it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.native import agree, tensors
from support.quantized import (
    EVERY_TARGET,
    LAYERS,
    WITHOUT_PADDING,
    dots_of,
    held_bytes,
    integers,
    layer_program,
)

from shapewright import dims
from shapewright import tensor as st
from shapewright.compiler import Options
from shapewright.compiler.llvm import emit_function, functions
from shapewright.compiler.pipeline import to_loops
from shapewright.ir import build
from shapewright.ir.nodes import DType, Op
from shapewright.ir.numerics import Numerics
from shapewright.ir.program import Program
from shapewright.ir.tensor import Tensor, placeholder, scan
from shapewright.module import Module
from shapewright.native import Model, run_program
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS, machine
from shapewright.runtime.dot_products import DOT_PRODUCTS
from shapewright.runtime.target import host_features

RANGES = {"u8": (0, 255), "s8": (-128, 127), "s7": (-64, 63), "u4": (0, 15)}


def product(rows, panel, shape=(5, 24, 19), is_constant=True):
    """Some rows and columns hold nothing but an end of their range."""
    (m, k, n), rng = shape, np.random.default_rng(0)
    arrays = {}
    for name, (low, high), count in ("x", RANGES[rows], m), ("w", RANGES[panel], n):
        arrays[name] = rng.integers(low, high + 1, (count, k), np.int32)
        arrays[name][0], arrays[name][-1] = low, high
    x = placeholder("x", (m, k), DType.I32)
    w = Tensor((build.weight if is_constant else build.input)("w", DType.I32, (n, k)))
    y = st.linear(integers(x, *RANGES[rows]), integers(w, *RANGES[panel]))
    inputs = {"x": x.node} if is_constant else {"x": x.node, "w": w.node}
    return Program(inputs, {"y": y.node}), arrays


def every_pairing(shape):
    """One program, since each compilation has a fixed cost."""
    inputs, outputs, arrays = {}, {}, {}
    for rows, panel in itertools.product(("u8", "s8"), RANGES):
        program, own = product(rows, panel, shape)
        names = {"x": f"x_{rows}", "w": f"w_{rows}_{panel}"}
        x = build.input(names["x"], DType.I32, own["x"].shape)
        w = build.weight(names["w"], DType.I32, own["w"].shape)
        renamed = {program.inputs["x"]: x, program.weights["w"]: w}
        inputs[names["x"]] = x
        outputs[f"{rows} {panel}"] = build.substitute(program.outputs["y"], renamed)
        arrays |= {names[key]: array for key, array in own.items()}
    return Program(inputs, outputs), arrays


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("name", EVERY_TARGET)
def test_every_pairing_of_signs_is_exact(name, is_plain, monkeypatch):
    target = EVERY_TARGET[name]
    if is_plain:
        monkeypatch.setattr(functions, "host_features", frozenset)
    elif any(host_features().isdisjoint(each.features) for each in target.dot_products):
        pytest.skip("this machine lacks the instruction")
    program, arrays = every_pairing((2, 16, 5))
    assert len(dots_of(program, target)) == len(program.outputs)
    for key, result in run_program(program, arrays, target=target).items():
        rows, panel = key.split()
        np.testing.assert_array_equal(result, arrays[f"x_{rows}"] @ arrays[f"w_{rows}_{panel}"].T)


@pytest.mark.parametrize(
    ("rows", "panel", "name"),
    [("u8", "s8", "madd"), ("s8", "s8", "madd"), ("u8", "s7", "maddubs"), ("s8", "u4", "maddubs")],
)
def test_an_instruction_that_saturates_is_used_only_where_it_cannot(rows, panel, name):
    (dot,) = dots_of(product(rows, panel)[0], TARGETS["avx2"])
    assert dot.instruction.name == name


def test_the_plain_loop_saturates_as_the_instruction_does(monkeypatch):
    """So the tests above would catch a wrong choice on any machine."""
    monkeypatch.setattr(functions, "host_features", frozenset)
    monkeypatch.setattr("shapewright.compiler.rewrites.bytes.PAIR_LIMIT", 2**31)
    program, arrays = product("u8", "s8", (2, 4, 3))
    arrays = {"x": np.full((2, 4), 250, np.int32), "w": np.full((3, 4), 120, np.int32)}
    assert (run_program(program, arrays, target=TARGETS["avx2"])["y"] == 65534).all()


@pytest.mark.parametrize("name", LAYERS)
def test_quantised_layers_give_the_interpreters_bits(name, target):
    program, arrays = layer_program(name)
    assert dots_of(program, target)
    agree(program, arrays, target)


def test_both_operands_may_come_with_the_call(target):
    program, arrays = product("s8", "u8", is_constant=False)
    assert dots_of(program, target)
    agree(program, arrays, target)


def test_a_depth_that_fills_no_words_takes_the_usual_path():
    program, arrays = product("u8", "s8", (5, 23, 19))
    assert not dots_of(program, TARGETS["avx2"])
    agree(program, arrays)


def test_an_operand_that_may_not_fit_a_byte_is_left_alone():
    x, w = placeholder("x", (5, 24), DType.I32), Tensor(build.weight("w", DType.I32, (9, 24)))
    program = Program({"x": x.node}, {"y": st.linear(x % 257, w % 16).node})
    assert not dots_of(program, TARGETS["avx2"])


def codes(x):
    return (x * 4).cast(DType.I32) % 16


def test_products_that_a_scan_stacks_are_scaled_and_summed_after_it():
    def function(x, w):
        sums = scan(lambda _, items, __: ([], st.linear(codes(items[0]), codes(w))), [], [x])
        return Tensor(build.reduce((sums.cast(DType.F32) * x[:, :, :1]).node, Op.ADD))

    program, arrays = tensors(function, [(3, 2, 8)], [(5, 8)])
    assert dots_of(program, TARGETS["avx2"])
    agree(program, arrays)


def test_free_sizes(target):
    rows, columns = (dims.Symbol(name, typical=9).expr for name in "MN")
    x, w = placeholder("x", (rows, 16), DType.I32), placeholder("w", (columns, 16), DType.I32)
    program = Program({"x": x.node, "w": w.node}, {"y": st.linear(x % 256, w % 16).node})
    assert dots_of(program, target)
    module = Module.of(program)
    model = Model(module, {}, Settings.of("fast", 2, target), Varying.of(module, {"M": 9, "N": 9}))
    for m, n in (1, 1), (13, 37), (30, 70):
        a, b = (np.random.default_rng(k).integers(0, 999, (k, 16), np.int32) for k in (m, n))
        np.testing.assert_array_equal(model(a, b), (a % 256) @ (b % 16).T)
    assert model.compilations == 1


@pytest.mark.parametrize(("name", "bits"), [("int4 blocks", 4.5), ("int8 blocks", 8.5)])
def test_packed_weights_are_no_wider_than_their_codes(name, bits):
    program, _ = layer_program(name, outputs=128)
    assert 8 * held_bytes(program, WITHOUT_PADDING) == bits * 128 * 96


@pytest.mark.parametrize("instruction", DOT_PRODUCTS, ids=lambda each: f"{each.name}{each.lanes}")
def test_llvm_selects_each_instruction(instruction):
    is_arm = instruction.name == "sdot"
    target = replace(
        TARGETS["avx2"], vector_bytes=4 * instruction.lanes, dot_products=(instruction,)
    )
    program, _ = product("u8", "s7", (2, 8, 3))
    routines = to_loops(program, Options(target, Numerics.FAST, 1)).routines
    features = {instruction.features[0]}
    text = "\n".join(emit_function(*each, features) for each in routines.items())
    machine.llvm.initialize_all_targets()
    machine.llvm.initialize_all_asmprinters()
    triple, cpu = ("aarch64-linux", "generic") if is_arm else ("x86_64-linux", "x86-64")
    chosen = machine.target_machine(triple, cpu, f"+{instruction.features[0]}")
    assembly = chosen.emit_assembly(
        machine.llvm.parse_assembly(machine.module_header(chosen) + text)
    )
    assert {"madd": "pmaddwd"}.get(instruction.name, instruction.name) in assembly
