"""Runs a piece of Python in a new process, where it may fork, hang or crash."""

import os
import subprocess
import sys
import textwrap

# Enough work for every thread to get a chunk.
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import shapewright as sw

plan = sw.resolve("linear(256)\\nrelu()\\nlinear(8)", input_shape=("B", 256))
x = np.random.default_rng(0).standard_normal((64, 256), np.float32)

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(0 if work() else 1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def start(code, prelude=PRELUDE, **environment):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", prelude + textwrap.dedent(code)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **environment},
    )


def output_of(process, seconds=120):
    """What it prints. It must end in time, and with status 0."""
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out.strip()


def run(code, prelude=PRELUDE, **environment):
    return output_of(start(code, prelude, **environment))


def on_two_ranks(*words):
    """Run a script under torchrun, on the loopback interface."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    # With port 0 the launcher takes a free port itself, so nothing can take it in between.
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*launcher, *words], env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done
