"""ResNet-18 as exported C, in a program with no Python, against the native back end.

The two take turns in short bursts.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import shapewright as sw
from benchmarks import report

CALLS_IN_A_BURST = 5
REST_SECONDS = 0.01  # Enough for the other side's workers to stop spinning.


def main() -> int:
    parser = report.parser(__doc__)
    parser.add_argument("--weights", help="such as the published checkpoint; default: random")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--bursts", type=int, default=30)
    parser.add_argument("--cc", default=os.environ.get("CC", "cc"))
    options = parser.parse_args()

    plan = sw.zoo("resnet18", input_shape=(1, 3, 224, 224))
    model = sw.compile(plan, options.weights, threads=options.threads, seed=0)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    top_five = np.argsort(-model(image)[0])[:5].tolist()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, _, weights = sw.export(model, folder / "net.c")
        image.tofile(folder / "image")
        start = time.perf_counter()
        flags = ["-O2", "-march=native", "-pthread", f"-I{folder}", "-o", folder / "main"]
        subprocess.run(
            [options.cc, *flags, Path(__file__).with_suffix(".c"), source, "-lm"], check=True
        )
        built = f"{source.stat().st_size / 1e6:.1f} MB of C in {time.perf_counter() - start:.0f} s"
        command = [folder / "main", weights, folder / "image", str(options.threads)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:
            top_five_in_c = list(map(int, program.stdout.readline().split()))
            native, in_c = [], []
            for _ in range(options.bursts):
                native.append(
                    min(timeit.repeat(lambda: model(image), number=1, repeat=CALLS_IN_A_BURST))
                )
                time.sleep(REST_SECONDS)
                print(CALLS_IN_A_BURST, file=program.stdin, flush=True)
                in_c.append(float(program.stdout.readline()))
                time.sleep(REST_SECONDS)

    rows = [["ResNet-18", "Milliseconds", "Top five"]]
    for label, seconds, top in ("native", native, top_five), ("C", in_c, top_five_in_c):
        rows.append([label, f"{statistics.median(seconds) * 1e3:.2f}", str(top)])
    ratio = statistics.median(c / n for c, n in zip(in_c, native, strict=True))
    summary = f"C takes {ratio:.2f} of the native time."
    text = f"{report.table(rows)}\n\n{summary} `{options.cc}` built {built}."
    report.publish("exported C", text, options.write)
    return int(top_five != top_five_in_c)


if __name__ == "__main__":
    sys.exit(main())
