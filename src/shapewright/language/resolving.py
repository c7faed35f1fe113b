"""From a config, as text or in a file, to a plan."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from shapewright.diagnostics import ShapewrightError, Source, decode_source
from shapewright.diagnostics.files import is_file
from shapewright.language.building.contract import Contract, read_sidecar, sidecar_of
from shapewright.language.evaluation.analysis import Analysis, analyse
from shapewright.language.evaluation.imports import SUFFIX, read_config
from shapewright.language.syntax.arguments import with_arguments
from shapewright.operators import Registry
from shapewright.plan import Limits, Plan

Shapes: TypeAlias = Sequence[Any] | Mapping[str, Sequence[Any]]
Dtypes: TypeAlias = str | Mapping[str, str]
Overrides: TypeAlias = Limits | Mapping[str, int]
FilePath: TypeAlias = str | os.PathLike[str]


def resolve(
    source: str,
    *,
    input_shape: Shapes | None = None,
    output_shape: Shapes | None = None,
    dtype: str | None = None,
    input_dtype: Dtypes | None = None,
    registry: Registry | None = None,
    limits: Overrides | None = None,
    directory: FilePath | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Plan:
    """Solve the network that the text `source` describes. The text is parsed, never executed.

    A shape holds integers, names such as `"B"` for sizes that vary, and `"?"` for sizes to solve;
    a mapping of shapes names several inputs or outputs. Shapes given here override those that the
    text declares. `dtype` defaults to `"float32"`. The text may import files from `directory`.
    `arguments` replace the defaults in its `arguments(...)`.
    """
    _check_is_text(source)
    return _plan_of(
        analyse(
            with_arguments(decode_source(source, "<config>"), arguments),
            Contract(input_shape, output_shape, input_dtype, dtype),
            Contract(),
            Registry.of(registry),
            Limits.of(limits),
            directory=None if directory is None else Path(directory),
        )
    )


def resolve_file(
    path: FilePath,
    *,
    input_shape: Shapes | None = None,
    output_shape: Shapes | None = None,
    dtype: str | None = None,
    input_dtype: Dtypes | None = None,
    registry: Registry | None = None,
    limits: Overrides | None = None,
    sidecar: FilePath | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Plan:
    """Solve the network in a `.hndl` file, with the keywords of `resolve`.

    Each of the shapes and dtypes is taken from the first that states it: the keywords, the JSON
    file `sidecar`, the config itself, and `net.json` beside `net.hndl`.
    """
    given = Contract(input_shape, output_shape, input_dtype, dtype)
    return _plan_of(
        analyse_file(
            path, given, registry=registry, limits=limits, sidecar=sidecar, arguments=arguments
        )
    )


def check_file(
    path: FilePath,
    *,
    registry: Registry | None = None,
    limits: Overrides | None = None,
    sidecar: FilePath | None = None,
    arguments: Mapping[str, Any] | None = None,
    **contract: Any,
) -> Plan | None:
    """As `resolve_file`, except that a sound file of macros and constants alone gives None."""
    analysis = analyse_file(
        path,
        Contract(**contract),
        registry=registry,
        limits=limits,
        sidecar=sidecar,
        arguments=arguments,
        may_be_library=True,
    )
    if analysis.error is not None:
        raise analysis.error
    return analysis.plan


def analyse_file(
    path: FilePath,
    given: Contract,
    *,
    registry: Registry | None = None,
    limits: Overrides | None = None,
    sidecar: FilePath | None = None,
    arguments: Mapping[str, Any] | None = None,
    unsaved: Source | None = None,
    may_be_library: bool = False,
) -> Analysis:
    """Analyse a file, or the `unsaved` text that an editor holds for it."""
    is_text = isinstance(path, str) and re.search(r"\n|\)$", path) and not is_file(path)
    if is_text or not isinstance(path, str | os.PathLike):
        message = f"{path!r:.60} is not the name of a file"
        raise ShapewrightError("E_FILE", message, fix="pass a config's text to resolve")
    bounds = Limits.of(limits)
    source = with_arguments(unsaved or read_config(path, bounds), arguments)
    beside = Contract()
    if sidecar is not None:
        given = given.over(read_sidecar(sidecar))
    elif is_file(sidecar_of(path)):
        beside = read_sidecar(sidecar_of(path))
    return analyse(
        source,
        given,
        beside,
        Registry.of(registry),
        bounds,
        directory=Path(path).parent,
        may_be_library=may_be_library,
    )


def _plan_of(analysis: Analysis) -> Plan:
    if analysis.error is not None:
        raise analysis.error
    assert analysis.plan is not None
    return analysis.plan


def _check_is_text(source: Any) -> None:
    is_name = isinstance(source, str) and re.fullmatch(rf"[^\n#]*\{SUFFIX}\s*", source[:4096])
    if is_name or isinstance(source, os.PathLike):
        name = str(source).strip()
        raise ShapewrightError(
            "E_SYNTAX",
            f"{name} is the name of a file, where the text of a config is expected",
            fix=f"call resolve_file({name!r})",
        )
    if not isinstance(source, str | bytes):
        fix = "call resolve_callable" if callable(source) else None
        message = f"a config is a string, not {type(source).__name__}"
        raise ShapewrightError("E_SYNTAX", message, fix=fix)
