"""Worker processes that take turns. Each answers a line of JSON with another."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from benchmarks.workloads import HERE

_ENVIRONMENT = {
    # glibc would hand PyTorch's freed tensors back to the kernel, and fault them in on each call.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
}

Reply = dict[str, Any]


class Process:
    """`python -m module`, which runs only until its first reply and while it is asked something."""

    def __init__(
        self, module: str, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> None:
        # In a group of its own, a stopped worker is hung up on if this process dies.
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=HERE.parent,
            env={**os.environ, **_ENVIRONMENT, **environment},
            text=True,
            process_group=0,
        )

    def listen(self) -> Reply:
        if not (line := self._process.stdout.readline()):
            return {"failure": f"the process ended with {self._process.wait()}"}
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def ask(self, request: object) -> Reply:
        self._process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self.listen()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def replier() -> Callable[[Reply], None]:
    """For a worker. From now on, what libraries print goes to stderr."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return lambda reply: print(json.dumps(reply), file=replies)
