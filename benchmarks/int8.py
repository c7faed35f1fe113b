"""Races published networks in int8 against ONNX Runtime's and OpenVINO's, and our own float32."""

from __future__ import annotations

import statistics
import sys

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.contestants import CONTESTANTS, OURS
from benchmarks.measuring import BURST_SECONDS
from benchmarks.race import Score, race
from benchmarks.workloads import all_workloads

_FLOAT, _IMPORTED = f"{OURS}-float32", f"{OURS}-imported"


def main() -> int:
    workloads = {
        w.id.removeprefix("int8_"): w for w in all_workloads().values() if w.mode == "int8"
    }
    parser = report.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(workloads)}")
    parser.add_argument("--imported", action="store_true", help="run ONNX Runtime's file too")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prepare", action="store_true", help="only make the peers' files")
    options = parser.parse_args()
    if unknown := {*options.names} - workloads.keys():
        parser.error(f"no network is {min(unknown)}")
    if options.write and options.names:
        report.require_whole(options.names, workloads, parser)
    cases = {name: prepared(workloads[name]) for name in options.names or workloads}
    if options.prepare:
        return 0
    contestants = [name for name in CONTESTANTS["int8"] if name != _IMPORTED or options.imported]
    rows, ratios = [["Milliseconds (error)", *contestants, "Over peers", "Over float32"]], []
    for name, case in cases.items():
        scores = race(case, contestants, options.threads, options.rounds, BURST_SECONDS)
        if failures := [score.failure for score in scores.values() if score.failure]:
            print(*failures, sep="\n", file=sys.stderr)
            return 1
        if not scores[OURS].counts:
            print(f"{name}: wrong, with an error of {scores[OURS].error:.3f}", file=sys.stderr)
            return 1
        ratios.append(report.Result(case.workload, scores).ratio)
        gain = scores[_FLOAT].least / scores[OURS].least
        rows.append([name, *map(_cell, scores.values()), f"{ratios[-1]:.2f}", f"{gain:.2f}"])
        print(*rows[-1], sep="  ", file=sys.stderr)
    method = f"Least time in {options.rounds} bursts, on {options.threads} threads."
    blocks = (
        f"{method} {report.versions()}.",
        report.table(rows),
        f"Geometric mean over the faster peer: {statistics.geometric_mean(ratios):.2f}.",
    )
    report.publish("int8", "\n\n".join(blocks), options.write)
    return 0


def _cell(score: Score) -> str:
    return f"{score.least * 1e3:.1f} ({score.error:.3f})"


if __name__ == "__main__":
    sys.exit(main())
