"""Each runtime on what its own tool quantised. One sample is timed, and all are checked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import shapewright as sw
from benchmarks.cases import Case, aligned
from benchmarks.entries import Entry, Settings, onnx_session, openvino_request
from benchmarks.workloads import Workload

CALIBRATION, MEASURED = "calibration.npz", "inputs.npz"

Feeds = dict[str, np.ndarray]


def calls(case: Case, name: str) -> list[Feeds]:
    with np.load(case.folder / name) as archive:
        columns = {key: list(map(aligned, arrays)) for key, arrays in archive.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def bound_plan(workload: Workload, feeds: Feeds) -> sw.Plan:
    plan = sw.resolve_checkpoint(f"hf://{workload.checkpoint}")
    signature = plan.to_module().signature
    shapes = (array.shape for array in feeds.values())
    return plan.bind(**signature.match(dict(zip(signature.inputs, shapes, strict=True))))


def shapewright(case: Case, threads: int, *, quantized: bool = True) -> Settings:
    def build() -> Entry:
        calibration = calls(case, CALIBRATION)
        plan = bound_plan(case.workload, calibration[0])
        model = sw.compile(plan, f"hf://{case.workload.checkpoint}", threads=threads)
        if quantized:
            model = sw.quantize(model, "int8", [tuple(each.values()) for each in calibration])
        return _entry(case, lambda feeds: model(*feeds.values()))

    yield "default", build


def imported(case: Case, threads: int) -> Settings:
    """Our code for the file that ONNX Runtime's tool made."""
    path = case.folder / "onnxruntime.onnx"
    yield "default", lambda: _entry(case, sw.load(path, threads=threads))


def onnxruntime(case: Case, threads: int) -> Settings:
    def build() -> Entry:
        session = onnx_session(case.folder / "onnxruntime.onnx", threads)
        return _entry(case, lambda feeds: session.run(None, feeds)[0])

    yield "default", build


def openvino(case: Case, threads: int) -> Settings:
    def build() -> Entry:
        request = openvino_request(case.folder / "nncf.xml", threads)
        return _entry(case, lambda x: request.infer(x, share_inputs=True, share_outputs=True)[0])

    yield "NNCF", build


def _entry(case: Case, run: Callable[[Feeds], np.ndarray]) -> Entry:
    samples = calls(case, MEASURED)
    return Entry(partial(run, samples[0]), cache(lambda: np.array([+run(x) for x in samples])))
