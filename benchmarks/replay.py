"""Compares the code that this checkout generates with that of another commit.

A move or a rename must change nothing. Exits with 1 if any network's routines or results differ.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.cases import CACHE
from benchmarks.commits import resolved, source_at
from benchmarks.workloads import HERE, all_workloads, matching
from shapewright import zoo

RECORDS = CACHE / "replay"
Record = dict[str, Any]


def jobs() -> dict[str, dict[str, Any]]:
    """The zoo has free sizes. The benchmarks are bound, and some of them train."""
    names = (name for name in zoo.NAMES if name != "llama")  # Its weights take 25 GiB.
    found = {f"zoo:{name}": {"source": zoo.path_of(name).read_text("utf-8")} for name in names}
    return found | {name: vars(each) for name, each in all_workloads().items() if each.source}


def record(source: Path, job: dict[str, Any]) -> Record:
    """What the package in the folder `source` makes of a job."""
    settings = {"PYTHONPATH": str(source), "SHAPEWRIGHT_CACHE": "off", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-P", str(HERE / "recorder.py"), json.dumps(job)]
    found: Record = json.loads(subprocess.check_output(command, env=os.environ | settings))
    return found


def record_at(commit: str, name: str, job: dict[str, Any]) -> Record:
    """A commit's records are kept, since they cannot change."""
    path = RECORDS / commit / f"{name.replace(':', '_')}.json"
    if not path.exists() or json.loads(path.read_text("utf-8"))["job"] != job:
        text = json.dumps({"job": job, **record(source_at(commit), job)})
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    found: Record = json.loads(path.read_text("utf-8"))
    return found


def differences(old: Record, new: Record) -> list[str]:
    gone, fresh = ({*a["routines"]} - {*b["routines"]} for a, b in ((old, new), (new, old)))
    found = [f"{len(gone)} of {len(old['routines'])} routines gone, {len(fresh)} new"]
    return found * bool(gone or fresh) + [
        f"other {what}" for what in ("steps", "bits") if old[what] != new[what]
    ]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.replay", description=__doc__)
    parser.add_argument("commit", type=resolved)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'zoo:*' or resnet18")
    options = parser.parse_args()
    known, changed = jobs(), 0
    for name in matching(known, options.patterns, parser):
        old = record_at(options.commit, name, known[name])
        new = record(HERE.parent / "src", known[name])
        found = differences(old, new)
        changed += bool(found)
        print(f"{name}: {', '.join(found) or 'the same'}", flush=True)
        for line in difflib.unified_diff(old["steps"], new["steps"], n=0, lineterm=""):
            if not line.startswith(("---", "+++", "@@")):
                print(f"  {line}")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
