import numpy as np
import pytest
from support.c_programs import needs_gcc, run_c
from support.native import tensors
from support.quantized import EVERY_TARGET, layer_program
from support.random_programs import random_program, same_bits

import shapewright.tensor as st
from shapewright.compiler import Options
from shapewright.compiler.c.modules import CALLS, emit_module
from shapewright.compiler.c.prelude import Prelude
from shapewright.compiler.pipeline import to_loops
from shapewright.ir.interpreter import interpret
from shapewright.ir.nodes import DType
from shapewright.ir.numerics import Numerics
from shapewright.runtime import TARGETS

# The jobs share one file, in which the names of their static functions are kept apart.
LAUNCH = f"""
#ifndef HAS_CALLS
#define HAS_CALLS
{CALLS.split("/* Runs")[0].replace("typedef", " typedef")}
#endif
static void launch(const struct call *call, routine *code, const int32_t *arrays, int64_t tasks,
                   double work, const int64_t *counters) {{
  while (tasks-- > 0) code(tasks, 0, counters, call, arrays);
}}
"""
STATEMENT = "struct call c = {0, 0, (char **)arrays, (int64_t[99]){0}}; prepare(&c); run(&c);"


def outputs_in_c(samples, numerics, folder, *flags, targets=TARGETS):
    """Each sample's outputs from tuned C, beside the interpreter's. The targets take turns."""
    jobs, wanted, targets = [], [], list(targets.values())
    for number, (program, arrays) in enumerate(samples):
        module = to_loops(program, Options(targets[number % len(targets)], numerics, threads=2))
        image = module.image
        wanted.append(list(interpret(program, arrays).values()))
        given = [np.zeros(max(slot.sizes), np.uint8) for slot in image.slots]
        given += [arrays[port.name] for port in (*image.weights, *image.inputs)]
        given += map(np.zeros_like, wanted[-1])
        prelude = Prelude()
        jobs.append((prelude.file([LAUNCH, *emit_module(module, prelude)]), STATEMENT, given))
    for results, expected in zip(run_c(jobs, folder, *flags), wanted, strict=True):
        yield from zip(results[-len(expected) :], expected, strict=True)


@needs_gcc
def test_exact_vector_code_gives_the_interpreters_bits(tmp_path):
    samples = [random_program(seed, steps=8, max_elements=300) for seed in range(16)]
    samples.append(tensors(lambda x: x.cast(DType.F16).cast(DType.F32).cast(DType.I64), [(11,)]))
    assert all(same_bits(*pair) for pair in outputs_in_c(samples, Numerics.EXACT, tmp_path))


@needs_gcc
@pytest.mark.parametrize("flags", [(), ("-march=native",)], ids=["plain", "intrinsics"])
def test_dot_products_give_the_interpreters_bits(flags, tmp_path):
    names = ["int4 blocks", "int8 rows", "int4 blocks", "int8 rows", "int8 rows", "int4 blocks"]
    samples = [layer_program(name, outputs=3) for name in names]
    pairs = outputs_in_c(samples, Numerics.EXACT, tmp_path, *flags, targets=EVERY_TARGET)
    assert all(same_bits(*pair) for pair in pairs)


@needs_gcc
def test_fast_vector_code_comes_close(tmp_path):
    samples = [
        tensors(lambda x, w: st.softmax(st.linear(x, w), axis=1), [(3, 10)], [(11, 10)]),
        tensors(lambda x: abs(x * 9).sqrt() + (x * 9).sin(), [(21,)]),
    ]
    for actual, expected in outputs_in_c(samples, Numerics.FAST, tmp_path):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@needs_gcc
def test_the_functions_of_doubles_keep_their_precision(tmp_path):
    sample = tensors(lambda x: ((x * 1e200).sin().erf() + 2).log(), [(5,)], dtype=DType.F64)
    for actual, expected in outputs_in_c([sample], Numerics.FAST, tmp_path):
        np.testing.assert_allclose(actual, expected, rtol=1e-14)
