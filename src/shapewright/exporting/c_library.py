"""Writes a network as C that builds with GCC or Clang alone, and keeps the tuned kernels."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from shapewright.compiler import Options
from shapewright.compiler.c.modules import CALLS, emit_module, pool_source
from shapewright.compiler.c.prelude import Prelude
from shapewright.compiler.pipeline import to_loops
from shapewright.diagnostics import ShapewrightError, listed
from shapewright.diagnostics.progress import long_work
from shapewright.diagnostics.writing import replacing
from shapewright.exporting.c_interface import Interface, identifier
from shapewright.ir.arrays import Array
from shapewright.ir.passes import bind
from shapewright.module import Module
from shapewright.module.digests import digest_of
from shapewright.native.images import with_weights_as_stored
from shapewright.native.networks import native_module
from shapewright.native.settings import Settings
from shapewright.native.varying import Varying
from shapewright.runtime import TARGETS
from shapewright.weights.modules import as_computed, narrowed_keys

_WEIGHTS_FORMAT = b"Shapewright C weights, version 1"

# Products are fused where the kernels say so and nowhere else, whatever the compiler's flags.
_OPENING = """\
/* A network exported by Shapewright. Its header says how to build and call it. */

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#ifdef __FAST_MATH__
#error "These kernels rely on IEEE arithmetic: build them without -ffast-math."
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT {contraction}
#else
#pragma GCC optimize("fp-contract=off")
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#ifdef __linux__
#include <sys/mman.h>
#endif
"""


def write_library(
    path: Path,
    module: Module,
    state: Mapping[str, Array],
    target: str | None,
    numerics: str,
    hints: Mapping[str, int] | None,
) -> list[Path]:
    """Write the source, its header and its weights. The file's name gives the functions' prefix."""
    native_module(module, "export")
    if target is not None and not (isinstance(target, str) and target in TARGETS):
        fix = f"choose {listed(list(TARGETS), 'or')}"
        raise ShapewrightError("E_ARGUMENT", f"there is no target {target!r:.60}", fix=fix)
    settings = Settings.of(numerics, None, TARGETS[target] if target else None)
    varying, state = Varying.of(module, hints), as_computed(module.state, state)
    narrow = narrowed_keys(module.state, state)
    program = with_weights_as_stored(bind(module.program, varying.forms), narrow)
    with long_work("Compiling to C"):
        linked = to_loops(program, Options(*settings))

    layout = f"{_identity(module)} {linked.image.weights}"
    signature = _WEIGHTS_FORMAT + hashlib.sha256(layout.encode()).digest()
    prelude = Prelude()
    for name in ("stdio.h", "stdlib.h", "string.h"):
        prelude.include(name)
    interface = Interface(module.signature, varying, linked.image, prelude)
    fields = interface.fields(identifier(path.stem))
    fields |= {"target": settings.target.name, "signature": ",".join(map(str, signature))}
    header, library = (
        Template(resources.files(__package__).joinpath(name).read_text("utf-8")).substitute(fields)
        for name in ("library.h", "library.c")
    )
    # The header is repeated, not included, so that no file's name has to be spelled in C.
    parts = [header, CALLS, pool_source(), *emit_module(linked, prelude), library]
    opening = _OPENING.format(contraction="ON" if settings.numerics.reassociates else "OFF")
    source = f"{opening}\n{prelude.file(part.rstrip() for part in parts)}"

    paths = [path, path.with_suffix(".h"), path.with_suffix(".weights")]
    with (
        replacing(paths[0]) as code,
        replacing(paths[1]) as declarations,
        replacing(paths[2]) as data,
    ):
        code.write(source.encode())
        declarations.write(header.encode())
        data.write(signature)
        for port in linked.image.weights:
            data.write(np.ascontiguousarray(state[port.name]).data)
    return paths


def _identity(module: Module) -> str:
    """What a network computes. Unlike its digest, this does not change as source lines move."""
    if module.has_plan:
        return module.plan.semantic_digest
    return digest_of(replace(module.program, origins={}))
