"""The results as Markdown, with the machine that gave them."""

from __future__ import annotations

import argparse
import os
import platform
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.contestants import OURS, is_peer
from benchmarks.measuring import MIB
from benchmarks.race import Score
from benchmarks.workloads import HERE, Workload
from shapewright.runtime.target import host_target

PAGE = HERE.parent / "docs" / "performance.md"
PACKAGES = ("shapewright", "llvmlite", "numpy", "onnxruntime", "openvino", "torch")


@dataclass(frozen=True)
class Result:
    workload: Workload
    scores: Mapping[str, Score]

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours. A wrong answer of ours has none."""
        peers = [s.least for name, s in self.scores.items() if is_peer(name) and not s.failure]
        ours = self.scores[OURS]
        return min(peers) / ours.least if peers and ours.counts else None

    def cells(self, names: Sequence[str]) -> list[str]:
        times = [_time(self.scores.get(name)) for name in names]
        ratio = f"{self.ratio:.2f}" if self.ratio else ""
        error = "" if self.scores[OURS].failure else f"{self.scores[OURS].error:.0e}"
        peaks = [_mebibytes(self.scores.get(name)) for name in self.weighed]
        return [self.workload.id, *times, ratio, error, *peaks]

    @property
    def weighed(self) -> list[str]:
        """The contestants whose peak memory is shown."""
        return list(self.scores) if self.workload.mode in ("train", "examples", "onnx") else []

    def __str__(self) -> str:
        times = ", ".join(f"{name} {_time(score)}" for name, score in self.scores.items())
        return f"{self.workload.id}: {times}" + (f"; ratio {self.ratio:.2f}" if self.ratio else "")


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = found[1] if found else platform.processor() or platform.machine()
    return f"{name} ({host_target().name}, {os.cpu_count()} logical cores)"


def installed_versions(packages: Sequence[str] = PACKAGES) -> dict[str, str]:
    facts = {"Python": platform.python_version()}
    for package in packages:
        try:
            facts[package] = version(package).partition("-")[0]
        except PackageNotFoundError:
            continue
    return facts


def versions(packages: Sequence[str] = PACKAGES) -> str:
    return ", ".join(f"{name} {number}" for name, number in installed_versions(packages).items())


def markdown(results: Sequence[Result], threads: int, rounds: int) -> str:
    """A table for each suite and mode, under the versions."""
    method = f"Least milliseconds per call in {rounds} bursts, on {threads} threads."
    blocks = [f"{method} {versions()}."]
    groups: dict[str, list[Result]] = {}
    for result in results:
        workload = result.workload
        title = ", ".join(dict.fromkeys((workload.suite, workload.mode)))
        groups.setdefault(title, []).append(result)
    for title, group in groups.items():
        names = list(group[0].scores)
        header = [title.capitalize(), *names, "Ratio", "Error"]
        header += [f"{name}, peak MiB" for name in group[0].weighed]
        blocks.append(table([header, *(result.cells(names) for result in group)]))
        ratios = [result.ratio for result in group if result.ratio]
        if len(ratios) > 1:
            mean = statistics.geometric_mean(ratios)
            blocks.append(f"Geometric mean of {len(ratios)} ratios: {mean:.2f}.")
    return "\n\n".join(blocks)


def parser(description: str | None) -> argparse.ArgumentParser:
    """The parser that each benchmark starts from."""
    module = sys.modules["__main__"].__spec__.name.removesuffix(".__main__")
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--write", action="store_true", help=f"put the results in {PAGE.name}")
    return parser


def require_whole(
    chosen: Iterable[str], table: Iterable[str], parser: argparse.ArgumentParser
) -> None:
    """`--write` replaces a whole table, so it needs every row."""
    if lacking := sorted({*table} - {*chosen}):
        parser.error(f"--write would drop the figures of {' '.join(lacking)}")


def publish(section: str, text: str, write: bool) -> None:
    """Print the results with their CPU, and put them in the manual if asked."""
    text = f"{text}\n\nMeasured on {processor()}."
    print(text)
    if write:
        rewrite_page(section, text)


def rewrite_page(section: str, text: str, page: Path = PAGE) -> None:
    pattern = re.compile(f"(?<=<!-- {section} -->\n).*(?=<!-- end of {section} -->)", re.DOTALL)
    updated, count = pattern.subn(lambda _: f"{text}\n", page.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{page} has lost its <!-- {section} --> markers")
    page.write_text(updated, "utf-8")


def _time(score: Score | None) -> str:
    if score is None:
        return ""
    if score.failure:
        return "failed"
    milliseconds = score.least * 1e3
    text = f"{milliseconds:#.3g}" if milliseconds < 99.95 else f"{milliseconds:.0f}"
    return text if score.counts else f"{text} (wrong)"


def _mebibytes(score: Score | None) -> str:
    return f"{score.peak_bytes / MIB:.0f}" if score and score.peak_bytes else ""


def table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows = [rows[0], ["-" * first, *("-" * (width - 1) + ":" for width in widths)], *rows[1:]]
    cells = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
