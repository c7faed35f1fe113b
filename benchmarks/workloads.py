"""What is measured: networks from the `.jsonl` files here, and matrix products."""

from __future__ import annotations

import argparse
import fnmatch
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapewright as sw

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
SUITES = {
    "standard": "workloads.jsonl",
    "awkward": "awkward.jsonl",
    "onnx": "published.jsonl",
    "exporters": "exporters.jsonl",
    "matmul": "matmuls.jsonl",
    "pipelines": "pipelines.jsonl",
    "examples": "examples.jsonl",
    "int8": "int8.jsonl",
    "skipping": "skipping.jsonl",
}


@dataclass(frozen=True)
class Workload:
    """One race. `mode` picks the contestants, and `target` is the ratio that we aim for.

    A network has `source` and shapes. A `.uir` product has `size` and `numerics` instead. A
    published file has `inputs`, and lies in a repository of the `hub` or in its makers' `wheel`.
    A pipeline has a `checkpoint`.
    """

    suite: str
    id: str
    mode: str
    target: float | None = None
    source: str = ""
    batch: int = 1
    input_shape: Any = None
    output_shape: Any = None
    input_dtype: str | None = None
    vocabulary: int | None = None
    size: int = 0
    numerics: str = "fast"
    hub: tuple[str, str] | None = None
    wheel: tuple[str, str] | None = None
    inputs: Any = None
    checkpoint: str = ""
    example: str = ""  # the name of a script in `examples/`
    tolerance: float = 1e-4  # of the largest output

    def plan(self) -> sw.Plan:
        """The network with its batch still symbolic."""
        return sw.resolve(
            self.source,
            input_shape=self.input_shape,
            output_shape=self.output_shape,
            input_dtype=self.input_dtype,
        )

    def free_plan(self) -> sw.Plan:
        """A network on sequences, with their length symbolic too."""
        shape = ("B", "T", *self.input_shape[2:])
        return sw.resolve(self.source, input_shape=shape, input_dtype=self.input_dtype)

    def bound_plan(self) -> sw.Plan:
        return self.plan().bind(B=self.batch)


def all_workloads() -> dict[str, Workload]:
    workloads = (
        Workload(suite, **json.loads(line))
        for suite, name in SUITES.items()
        for line in (HERE / name).read_text("utf-8").splitlines()
    )
    return {workload.id: workload for workload in workloads}


def matching(
    names: Collection[str], patterns: Sequence[str], parser: argparse.ArgumentParser
) -> list[str]:
    """A pattern that matches nothing is a usage error, lest an empty run count as a success."""
    chosen = []
    for pattern in patterns:
        if not (found := fnmatch.filter(names, pattern)):
            parser.error(f"no workload is {pattern}; there are {' '.join(names)}")
        chosen += found
    return list(dict.fromkeys(chosen))
