"""Races layers that skip most of their work against PyTorch: long masked attention, and experts."""

from __future__ import annotations

import sys

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.contestants import CONTESTANTS, FREE, OURS
from benchmarks.race import race
from benchmarks.workloads import all_workloads, matching

THREADS, ROUNDS, BURST_SECONDS = 2, 3, 0.2


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as '*moe*'")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="bursts for each contestant")
    parser.add_argument("--prepare", action="store_true", help="only make weights and results")
    options = parser.parse_args()
    workloads = {name: x for name, x in all_workloads().items() if x.suite == "skipping"}
    chosen = matching(workloads, options.patterns, parser)
    if options.write:
        report.require_whole(chosen, workloads, parser)
    cases = [prepared(workloads[name]) for name in chosen]
    if options.prepare:
        return 0
    results = []
    for case in cases:
        names = [name for name in (OURS, FREE, "torch") if name in CONTESTANTS[case.workload.mode]]
        scores = race(case, names, THREADS, options.rounds, BURST_SECONDS)
        results.append(report.Result(case.workload, scores))
        print(results[-1], *filter(None, (s.failure for s in scores.values())), file=sys.stderr)
    report.publish("skipping", report.markdown(results, THREADS, options.rounds), options.write)
    return 0 if all(score.counts for each in results for score in each.scores.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
