"""Races Shapewright against other runtimes, and prints the table."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.cases import prepared
from benchmarks.commits import resolved
from benchmarks.contestants import CONTESTANTS, ON_REQUEST, OURS
from benchmarks.measuring import BURST_SECONDS
from benchmarks.race import race
from benchmarks.workloads import SUITES, Workload, all_workloads, matching
from shapewright import ShapewrightError

ROUNDS, QUICK_ROUNDS = 20, 3
WITH_OWN_COMMAND = ("pipelines", "int8", "skipping")


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    options.rounds = options.rounds or (QUICK_ROUNDS if options.quick else ROUNDS)
    results, failures = [], 0
    chosen = _chosen(options.ids, parser)
    if options.write:
        suites = {each.suite for each in chosen}
        rows = (each.id for each in all_workloads().values() if each.suite in suites)
        report.require_whole((each.id for each in chosen), rows, parser)
    for workload in chosen:
        try:
            case = prepared(workload)
        except (ShapewrightError, RuntimeError) as error:
            print(f"{workload.id}: cannot run: {error}", file=sys.stderr)
            failures += 1
            continue
        if options.prepare:
            continue
        names = _contestants(workload, options)
        scores = race(case, names, options.threads, options.rounds, BURST_SECONDS)
        results.append(report.Result(workload, scores))
        print(results[-1], file=sys.stderr)
        for name, score in scores.items():
            if score.failure:
                print(f"{name} failed:\n{score.failure}", file=sys.stderr)
        failures += not scores[OURS].counts
    if results:
        _publish(results, options)
    return 1 if failures else 0


def _parser() -> argparse.ArgumentParser:
    parser = report.parser(__doc__)
    names = sorted({name for mode in CONTESTANTS.values() for name in mode} - {OURS})
    add = parser.add_argument
    suites = ", ".join(name for name in SUITES if name not in WITH_OWN_COMMAND)
    add("ids", nargs="*", help=f"workloads, patterns such as 'resnet*', or {suites}")
    add("--quick", action="store_true", help="fewer bursts, and no PyTorch for inference")
    add("--alone", action="store_true", help="no peers")
    add("--with", dest="extra", action="append", default=[], choices=names, help="one more")
    add("--against", type=resolved, metavar="COMMIT", help="race that commit's Shapewright too")
    add("--rounds", type=int, help=f"bursts for each contestant (default {ROUNDS})")
    add("--threads", type=int, default=2)
    add("--prepare", action="store_true", help="only make the weights and graphs")
    add("--json", type=Path, metavar="FILE", help="save every figure, with the peers' settings")
    return parser


def _chosen(patterns: list[str], parser: argparse.ArgumentParser) -> list[Workload]:
    runnable = {name: x for name, x in all_workloads().items() if x.suite not in WITH_OWN_COMMAND}
    expanded = []
    for pattern in patterns or ["*"]:
        expanded += [name for name, x in runnable.items() if x.suite == pattern] or [pattern]
    return [runnable[name] for name in matching(runnable, expanded, parser)]


def _contestants(workload: Workload, options: argparse.Namespace) -> list[str]:
    left_out = {*ON_REQUEST, *(["torch"] if options.quick and workload.mode == "infer" else [])}
    earlier = [f"{OURS}@{options.against}"] if options.against and workload.source else []
    return [
        name
        for name in CONTESTANTS[workload.mode]
        if name in (OURS, *options.extra) or not (options.alone or name in left_out)
    ] + earlier


def _publish(results: list[report.Result], options: argparse.Namespace) -> None:
    sections: dict[str, list[report.Result]] = {}
    for result in results:
        sections.setdefault(result.workload.suite, []).append(result)
    for section, part in sections.items():
        text = report.markdown(part, options.threads, options.rounds)
        report.publish(section, text, options.write)
    if options.json:
        figures = {
            result.workload.id: {name: asdict(score) for name, score in result.scores.items()}
            for result in results
        }
        machine = {"cpu": report.processor(), "threads": options.threads}
        saved = {"format": 1, "machine": machine | report.installed_versions(), "results": figures}
        options.json.write_text(json.dumps(saved, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    sys.exit(main())
