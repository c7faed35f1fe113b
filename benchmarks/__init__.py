"""Races Shapewright against other runtimes. Run `python -m benchmarks --help`."""
