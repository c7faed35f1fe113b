"""Writes an int8 case: real photos or text, the float outputs, and what each peer's tool makes."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.entries import import_openvino, onnx_session
from benchmarks.int8_contestants import CALIBRATION, MEASURED, Feeds, bound_plan
from benchmarks.workloads import Workload, all_workloads
from shapewright.runtime import host_target

_SIDE = 224
_SKIMAGE = (
    "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png ihc.png "
    "retina.jpg grass.png brick.png hubble_deep_field.jpg coins.png"
)
_SAMPLES = 14


def _photos(workload: Workload) -> list[Feeds]:
    from PIL import Image, ImageOps

    paths = [files("skimage") / "data" / name for name in _SKIMAGE.split()]
    paths += [files("sklearn") / "datasets/images" / name for name in ("china.jpg", "flower.jpg")]
    pixels = np.stack([ImageOps.fit(Image.open(p).convert("RGB"), (_SIDE, _SIDE)) for p in paths])
    images = (pixels / 255 - workload.inputs["mean"]) / workload.inputs["std"]
    return [{"x": each[None]} for each in images.transpose(0, 3, 1, 2).astype(np.float32, "C")]


def _texts(workload: Workload) -> list[Feeds]:
    """Some English that every Python has: the longest pages of its language reference."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(workload.checkpoint, "tokenizer.json"))
    tokenizer.enable_truncation(workload.inputs["tokens"])
    pages = sorted(topics.values(), key=len)[-_SAMPLES:]
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in (np.array([tokenizer.encode(page.replace("*", "")).ids]) for page in pages)
    ]


def _write_float_graph(workload: Workload, feeds: Feeds, path: Path) -> None:
    if workload.hub:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(*workload.hub), path)
        return
    import torch

    from shapewright.torch import build
    from shapewright.weights import load_into

    module = load_into(build(bound_plan(workload, feeds)), f"hf://{workload.checkpoint}").eval()
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(module, inputs, path, input_names=[*feeds], opset_version=20, dynamo=False)


def _saturates() -> bool:
    """Whether this CPU's quickest product of bytes can overflow, so that weights lose a bit."""
    return min(host_target().dot_products, key=lambda each: each.slots).saturates


def _by_onnxruntime(graph: Path, calibration: Sequence[Feeds], is_transformer: bool) -> None:
    """As its manual advises: transformers fused and dynamic, and convolutions calibrated."""
    from onnx import TensorProto, helper
    from onnxruntime import quantization as tools
    from onnxruntime.transformers.optimizer import optimize_model

    path = graph.with_name("onnxruntime.onnx")
    options = {"per_channel": True, "reduce_range": _saturates()}
    if is_transformer:
        fused = optimize_model(str(graph), opt_level=0).model
        fused.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        tools.quantize_dynamic(
            fused,
            path,
            op_types_to_quantize=["MatMul", "Attention"],
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
            **options,
        )
        return

    class Reader(tools.CalibrationDataReader):
        remaining = iter(calibration)

        def get_next(self) -> Feeds | None:
            return next(self.remaining, None)

    tools.quantize_static(graph, path, Reader(), activation_type=tools.QuantType.QUInt8, **options)


def _by_nncf(graph: Path, calibration: Sequence[Feeds], is_transformer: bool) -> None:
    ov = import_openvino()
    os.environ["NNCF_CI"] = "1"  # Or NNCF would send telemetry.
    import nncf

    model = ov.Core().read_model(graph)
    model.reshape({name: list(array.shape) for name, array in calibration[0].items()})
    overflow = nncf.OverflowFix.FIRST_LAYER if _saturates() else nncf.OverflowFix.DISABLE
    small = nncf.quantize(
        model,
        nncf.Dataset(calibration),
        model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
        subset_size=len(calibration),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow),
    )
    ov.save_model(small, graph.with_name("nncf.xml"), compress_to_fp16=False)


def prepare(case: Case) -> None:
    """Every other sample calibrates, and the rest are measured."""
    workload, graph = case.workload, case.folder / "float.onnx"
    samples = (_texts if "tokens" in workload.inputs else _photos)(workload)
    calibration, measured = samples[::2], samples[1::2]
    for name, calls in ((CALIBRATION, calibration), (MEASURED, measured)):
        np.savez(case.folder / name, **{key: [each[key] for each in calls] for key in calls[0]})
    _write_float_graph(workload, samples[0], graph)
    session = onnx_session(graph, threads=1)
    np.save(case.folder / "expected.npy", [session.run(None, feeds)[0] for feeds in measured])
    del session
    is_transformer = "resnet" not in workload.checkpoint
    _by_onnxruntime(graph, calibration, is_transformer)
    _by_nncf(graph, calibration, is_transformer)
    graph.unlink()


if __name__ == "__main__":
    prepare(Case(all_workloads()[sys.argv[1]], Path(sys.argv[2])))
