"""Seeded fuzzers for networks, IR programs and parsers: `python -m fuzzing --help`."""

import sys
import warnings
from pathlib import Path

# The generators of IR programs belong to the test suite, where pytest finds them as `support`.
if (_tests := str(Path(__file__).parent.parent / "tests")) not in sys.path:
    sys.path.append(_tests)

# Random arguments meet this pair all the time, and the warnings would bury the failures.
warnings.filterwarnings("ignore", ".* has no effect with bias=False")
