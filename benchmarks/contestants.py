"""Each runtime at its best: a contestant yields its settings, and the fastest one races."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import embedding, examples, int8_contestants, published, speech, training
from benchmarks.cases import Case
from benchmarks.entries import Entry, Settings, import_openvino, onnx_session, openvino_request
from benchmarks.workloads import Workload

OURS = "shapewright"
FREE = f"{OURS}-free"


def shapewright(
    case: Case, threads: int, *, plan_of: Callable[[Workload], Any] = Workload.bound_plan
) -> Settings:
    def build() -> Entry:
        import shapewright as sw

        model = sw.compile(plan_of(case.workload), case.weights, threads=threads)
        (x,), y = case.inputs(), case.new_output()
        return Entry(partial(model, x, out=y), lambda: y)

    yield "default", build


def imported(case: Case, threads: int) -> Settings:
    """Our code for the graph that PyTorch exported for the peers."""

    def build() -> Entry:
        import shapewright as sw

        model = sw.load(case.graphs[0], threads=threads)
        (x,), y = case.inputs(), case.new_output()
        return Entry(partial(model, x, out=y), lambda: y)

    yield "default", build


def onnxruntime(case: Case, threads: int) -> Settings:
    def build(graph: Path) -> Entry:
        session = onnx_session(graph, threads)
        (x,), y = case.inputs(), case.new_output()
        binding = session.io_binding()
        for bind, port, array in (
            (binding.bind_input, session.get_inputs()[0], x),
            (binding.bind_output, session.get_outputs()[0], y),
        ):
            bind(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        # The binding holds only addresses, so the closure keeps both arrays alive.
        return Entry(partial(session.run_with_iobinding, binding), lambda: (x, y)[1])

    for graph in case.graphs:
        yield graph.stem, partial(build, graph)


def openvino(case: Case, threads: int) -> Settings:
    def build(graph: Path) -> Entry:
        request, ov = openvino_request(graph, threads), import_openvino()
        (x,), y = case.inputs(), case.new_output()
        request.set_input_tensor(ov.Tensor(x, shared_memory=True))
        request.set_output_tensor(ov.Tensor(y, shared_memory=True))
        return Entry(partial(request.infer, share_outputs=True), lambda: (x, y)[1])

    for graph in case.graphs:
        yield graph.stem, partial(build, graph)


def pytorch(case: Case, threads: int, *, compiled: bool = False) -> Settings:
    import torch

    from shapewright.torch import build as build_module
    from shapewright.weights import load_into

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    (x,) = map(torch.from_numpy, case.inputs())

    def build(layout: torch.memory_format) -> Entry:
        module = load_into(build_module(case.workload.bound_plan()), case.weights).eval()
        forward = module.to(memory_format=layout).forward  # Without our checks on the inputs.
        if compiled:
            forward = torch.compile(forward, options={"freezing": True})
        call = partial(forward, x.contiguous(memory_format=layout) if x.ndim == 4 else x)
        return Entry(call, lambda: call().numpy())

    yield "default", partial(build, torch.contiguous_format)
    if any(len(entry.shape) == 4 for entry in case.workload.plan().state.values()):
        yield "channels-last", partial(build, torch.channels_last)


def shapewright_product(case: Case, threads: int) -> Settings:
    """Both operands arrive with each call, so nothing is packed beforehand."""
    import shapewright as sw

    workload, (a, b), y = case.workload, case.inputs(), case.new_output()

    def network() -> Entry:
        model = sw.compile(workload.bound_plan(), threads=threads)
        return Entry(partial(model, a[None], b[None], out=y[None]), lambda: y)

    def program() -> Entry:
        from shapewright.native.programs import call_program, dispatcher_for
        from shapewright.native.settings import Settings

        parsed = sw.uir.parse(_UIR_PRODUCT.format(n=workload.size, count=workload.size**2))
        dispatcher = dispatcher_for(parsed, {}, Settings.of(workload.numerics, threads))
        dispatcher.at({})
        buffers = [a.ravel(), b.ravel(), y.ravel()]
        return Entry(partial(call_program, dispatcher, {}, {}, buffers), lambda: y)

    yield "default", network if workload.source else program


_UIR_PRODUCT = """\
%a = buffer {count} dtype=f32 slot=0
%b = buffer {count} dtype=f32 slot=1
%c = buffer {count} dtype=f32 slot=2
%left_flat = load %a
%right_flat = load %b
%left = reshape %left_flat [{n} {n}]
%right = reshape %right_flat [{n} {n}]
%product = matmul %left %right
%flat = reshape %product [{count}]
%write = store %c %flat
%out = after %c %write
"""


def numpy_product(case: Case, threads: int) -> Settings:
    from threadpoolctl import threadpool_limits

    def build() -> Entry:
        threadpool_limits(threads)
        (a, b), y = case.inputs(), case.new_output()
        return Entry(partial(np.matmul, a, b, out=y), lambda: y)

    yield "default", build


# By a workload's mode.
CONTESTANTS: dict[str, dict[str, Callable[[Case, int], Settings]]] = {
    "infer": {
        OURS: shapewright,
        f"{OURS}-symbolic": partial(shapewright, plan_of=Workload.plan),
        FREE: partial(shapewright, plan_of=Workload.free_plan),
        f"{OURS}-imported": imported,
        "onnxruntime": onnxruntime,
        "openvino": openvino,
        "torch": pytorch,
        "torch.compile": partial(pytorch, compiled=True),
    },
    "train": {
        OURS: training.shapewright,
        "torch": training.pytorch,
        "torch.compile": partial(training.pytorch, compiled=True),
    },
    "examples": {
        OURS: examples.shapewright,
        "torch": examples.pytorch,
        "torch.compile": partial(examples.pytorch, compiled=True),
    },
    "onnx": {
        OURS: published.shapewright,
        "onnxruntime": published.onnxruntime,
        "openvino": published.openvino,
    },
    "int8": {
        OURS: int8_contestants.shapewright,
        "onnxruntime": int8_contestants.onnxruntime,
        "openvino": int8_contestants.openvino,
        f"{OURS}-float32": partial(int8_contestants.shapewright, quantized=False),
        f"{OURS}-imported": int8_contestants.imported,
    },
    "matmul": {OURS: shapewright_product, "numpy": numpy_product},
    "speech": {
        OURS: speech.shapewright,
        "transformers": speech.transformers,
        "ctranslate2-mkl": partial(speech.ctranslate2, with_mkl=True),
        "ctranslate2-onednn": partial(speech.ctranslate2, with_mkl=False),
    },
    "embedding": {OURS: embedding.shapewright, "onnxruntime": embedding.onnxruntime},
}
ON_REQUEST = (f"{OURS}-symbolic", FREE, f"{OURS}-imported", "torch.compile")


def is_peer(name: str) -> bool:
    return not name.startswith(OURS)
