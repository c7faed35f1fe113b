"""Races Shapewright against other runtimes. Run `python -m benchmarks --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Every process started from here inherits it.
