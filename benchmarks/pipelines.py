"""Races `Transcriber` and `Embedder`, end to end, against other runtimes."""

from __future__ import annotations

import sys

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.measuring import MIB
from benchmarks.race import Score, race
from benchmarks.workloads import all_workloads
from shapewright.diagnostics import counted

THREADS, ROUNDS = 2, 3


def main() -> int:
    parser = report.parser(__doc__)
    workloads = {name: x for name, x in all_workloads().items() if x.suite == "pipelines"}
    parser.add_argument("--only", choices=workloads)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="calls for each contestant")
    parser.add_argument("--prepare", action="store_true", help="only make what they read")
    options = parser.parse_args()
    if options.write and options.only:
        report.require_whole([options.only], workloads, parser)
    cases = [prepared(x) for name, x in workloads.items() if options.only in (None, name)]
    if options.prepare:
        return 0
    rows, is_right = [["Task", "Runtime", "Seconds", "Its time over ours", "Peak MiB"]], True
    for case in cases:
        scores = race(case, list(CONTESTANTS[case.workload.mode]), THREADS, options.rounds, 0)
        for name, score in scores.items():
            print(f"{name}: {score.failure or score.setting}", file=sys.stderr)
            rows.append([case.workload.id, name, *_cells(score, scores[OURS])])
        is_right &= scores[OURS].counts
    versions = report.versions(("ctranslate2", "onnxruntime", "torch", "transformers"))
    heading = f"The least of {counted(options.rounds, 'call')}, on {THREADS} threads. {versions}."
    report.publish("pipelines", f"{heading}\n\n{report.table(rows)}", options.write)
    return 0 if is_right else 1


def _cells(score: Score, ours: Score) -> list[str]:
    if score.failure:
        return ["failed", "", ""]
    seconds = f"{score.least:.2f}" + ("" if score.counts else " (differs)")
    ratio = f"{score.least / ours.least:.2f}" if ours.counts and score is not ours else ""
    return [seconds, ratio, f"{score.peak_bytes / MIB:.0f}"]


if __name__ == "__main__":
    sys.exit(main())
