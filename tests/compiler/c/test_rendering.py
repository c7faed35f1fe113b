import re
from dataclasses import replace

import numpy as np
import pytest
from support.c_programs import kernel_call, needs_gcc, run_c
from support.random_loops import random_loops
from support.random_programs import random_program, same_bits
from support.uir_cases import VALID_CASES, fault, write_case

from shapewright import uir
from shapewright.diagnostics import ShapewrightError
from shapewright.ir.arrays import first_contents
from shapewright.ir.format.literals import format_elements
from shapewright.ir.interpreter import interpret


def job(program):
    arrays = [first_contents(buffer) for buffer in program.buffers]
    return uir.render(program), kernel_call(len(arrays)), arrays


@needs_gcc
def test_every_valid_case(tmp_path):
    programs = [uir.parse_file(write_case(case, tmp_path)) for case in VALID_CASES]
    jobs = list(map(job, programs))
    faults = {}
    for case, program, (text, *_), arrays in zip(
        VALID_CASES, programs, jobs, run_c(jobs, tmp_path), strict=True
    ):
        printed = "\n".join(
            f"slot {node.attrs['slot']} {node.dtype.value}: "
            + " ".join(format_elements(array, node.dtype))
            for node, array in zip(program.buffers, arrays, strict=True)
        )
        faults[case["id"]] = fault(case, 0, printed)
        assert len(text) <= 20_000, case["id"]
        assert not re.search(r"\b(while|goto|do)\b|__attribute__|__builtin", text)
    assert {name: text for name, text in faults.items() if text} == {}


@needs_gcc
def test_random_programs(tmp_path):
    jobs, wanted = [], []
    for seed in range(25):
        program, arrays = random_program(seed, extended=False)
        wanted.append(list(interpret(program, arrays).values()))
        given = [arrays[name] for name in (*program.inputs, *program.weights)]
        given += map(np.zeros_like, wanted[-1])
        jobs.append((uir.render(program), kernel_call(len(given)), given))
    for seed, (results, expected) in enumerate(zip(run_c(jobs, tmp_path), wanted, strict=True)):
        assert all(map(same_bits, results[-len(expected) :], expected)), seed


@needs_gcc
def test_random_loops(tmp_path):
    programs = [uir.parse(random_loops(seed)) for seed in range(15)]
    for program, arrays in zip(programs, run_c(list(map(job, programs)), tmp_path), strict=True):
        assert all(map(same_bits, arrays, uir.run(program, backend="interpreter").buffers.values()))


def threads_inside_a_loop(scratch):
    """Three times over, each of four threads adds the round's number to its cell, via an alloc."""
    return uir.parse(f"""
        %m = buffer 4 dtype=i32 slot=0 data=[1 2 3 4]
        %a = alloc {scratch} dtype=i32
        %round = range 3
        %t = range 4 axis=thread
        %cell = shrink %m %t shape=[]   %old = load %cell
        %own = shrink %a {scratch - 1} shape=[]   %zero = load %own
        %more = add %old %round   %sum = add %more %zero
        %keep = store %own %sum   %a1 = after %a %keep
        %own1 = shrink %a1 {scratch - 1} shape=[]   %kept = load %own1
        %put = store %cell %kept
        %inner = end %put %t   %outer = end %inner %round   %m1 = after %m %outer
    """)


@needs_gcc
def test_a_thread_loop_calls_the_harness_wherever_it_stands(tmp_path):
    jobs = [job(threads_inside_a_loop(scratch)) for scratch in (1, 100_000)]
    assert all("uir_parallel_for(4, " in text for text, *_ in jobs)
    assert ["_Thread_local" in text for text, *_ in jobs] == [False, True]
    assert [arrays[0].tolist() for arrays in run_c(jobs, tmp_path)] == [[4, 5, 6, 7]] * 2


@pytest.mark.parametrize(("length", "loops"), [(32, False), (33, True)])
def test_short_moves_have_no_loop(length, loops):
    text = uir.render(
        uir.parse(f"""
            %m = buffer {length} dtype=f32 slot=3   %x = load %m
            %first = index %x 0   %twice = add %first %first   %all = expand %twice [{length}]
            %s = store %m %all   %m1 = after %m %s
        """)
    )
    assert "void kernel(float *restrict b0)" in text
    assert bool(re.search(r"\bfor\b", text)) == loops


def test_names_never_reach_the_code():
    program = uir.parse("""#!uir extended
        %system = input [2] dtype=f32 name="*/ abort(); /*"
        %exit = output %system name="\\"); abort(); //"
    """)
    assert not re.search("abort|system|exit", uir.render(program))


def test_asserts_are_ignored():
    program = uir.parse("%a = assert 1 2")
    assert uir.render(program) == uir.render(replace(program, asserts={}))
    assert "void kernel(void)" in uir.render(program)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%B = symbol  %x = input [{B}] dtype=f32", "B is not known"),
        ("%i = input [2] dtype=i32  %x = gather [1 2] %i", "outside its table"),
    ],
)
def test_what_has_no_plain_c_is_refused(text, message):
    with pytest.raises(ShapewrightError, match=message):
        uir.render(uir.parse(f"#!uir extended\n{text}  %y = output %x"))
