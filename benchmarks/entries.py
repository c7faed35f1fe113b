"""What a contestant gives the race, and the set-up that several of them need."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Entry(NamedTuple):
    """`call` is what is timed, and `output` reads its latest result."""

    call: Callable[[], object]
    output: Callable[[], np.ndarray]


# The label of each setting, and a function that builds it.
Settings = Iterator[tuple[str, Callable[[], Entry]]]


def remembering(work: Callable[[], np.ndarray]) -> Entry:
    """For work that is too long to do again for its result."""
    latest: deque[np.ndarray] = deque(maxlen=1)
    return Entry(lambda: latest.append(work()), lambda: latest[0])


def onnx_session(graph: Path, threads: int, runtime: str = "onnxruntime") -> Any:
    """`runtime` names a module with ONNX Runtime's interface."""
    module = import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return module.InferenceSession(graph, options, ["CPUExecutionProvider"])


def import_openvino() -> ModuleType:
    sys.modules["openvino.tools.ovc"] = None  # Importing the converter would send telemetry.
    return import_module("openvino")


def openvino_request(graph: Path, threads: int, shapes: dict[str, list[int]] | None = None) -> Any:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # It picks bf16 where the CPU has it.
        "ENABLE_HYPER_THREADING": True,  # Or it takes one thread of two that share a core.
    }
    core = import_openvino().Core()
    model = core.read_model(graph)
    if shapes:
        model.reshape(shapes)
    return core.compile_model(model, "CPU", config).create_infer_request()
