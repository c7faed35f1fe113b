"""Builds C under gcc's sanitizers and runs it. Many programs share one build, which is slow."""

import re
import shutil
import subprocess

import numpy as np
import pytest

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

FLAGS = ["-std=c11", "-O1", "-ffp-contract=off", "-pedantic-errors", "-Wno-psabi"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

# Each array is an allocation of its own, so that any overrun is seen. Tasks run last to first,
# so that a body which relies on their order fails.
HARNESS = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
void uir_parallel_for(int32_t n, void (*body)(int32_t, void *), void *ctx) {
  while (n-- > 0) body(n, ctx);
}
static void exchange(void (*call)(void **), int count, const size_t *sizes) {
  void **arrays = calloc(count + 1, sizeof *arrays);
  for (int k = 0; k < count; k++)
    if (fread(arrays[k] = malloc(sizes[k]), 1, sizes[k], stdin) != sizes[k]) abort();
  call(arrays);
  for (int k = 0; k < count; k++) fwrite(arrays[k], 1, sizes[k], stdout), free(arrays[k]);
  free(arrays);
}
"""
_DEFINED = re.compile(r"^(?:static|typedef|void kernel).*?(\w+)(?:\[|\(| __attribute__)", re.M)


def kernel_call(count):
    """The statement that calls a rendered `kernel` on `count` arrays."""
    return f"kernel({', '.join(f'arrays[{number}]' for number in range(count))});"


def run_c(jobs, folder, *flags):
    """Each job is a file's text, a statement that uses `void **arrays`, and those arrays.

    Returns the arrays of each job as the statement leaves them.
    """
    parts, calls = [HARNESS], []
    for number, (text, statement, arrays) in enumerate(jobs):
        text += f"\nstatic void job(void **arrays) {{ {statement} }}\n"
        names = {"kernel", *_DEFINED.findall(text)}
        parts += [*(f"#define {n} {n}_{number}" for n in names), text]
        parts += [f"#undef {name}" for name in names]
        sizes = "".join(f"{array.nbytes}, " for array in arrays)
        calls.append(f"exchange(job_{number}, {len(arrays)}, (size_t[]){{{sizes}0}});")
    (folder / "all.c").write_text("\n".join([*parts, "int main(void) {", *calls, "}"]))
    _run(["gcc", *FLAGS, *flags, *SANITIZERS, folder / "all.c", "-o", folder / "all", "-lm"])
    data = _run([folder / "all"], b"".join(a.tobytes() for *_, arrays in jobs for a in arrays))
    results, position = [], 0
    for *_, arrays in jobs:
        results.append([])
        for array in arrays:
            results[-1].append(np.ndarray(array.shape, array.dtype, data, position))
            position += array.nbytes
    return results


def _run(command, data=b""):
    # Leak checking needs ptrace, which containers often forbid.
    prefix = ["env", "ASAN_OPTIONS=detect_leaks=0"]
    result = subprocess.run([*prefix, *command], input=data, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    return result.stdout
