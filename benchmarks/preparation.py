"""Writes a case's files. Its own process, so that the race never shares one with PyTorch."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.workloads import Workload, all_workloads

# Opset 20 has Gelu and LayerNormalization. Opset 23 adds fused Attention, RMSNormalization and
# GroupNormalization, which a peer may or may not run faster, so it is given both.
OPSETS = (20, 23)
_FUSED_IN_23 = ("scaled_dot_product_attention", "RMSNorm", "rms_norm", "GroupNorm")
CALIBRATION_BATCH = 4


def prepare_product(case: Case) -> None:
    size = case.workload.size
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    np.savez(case.folder / "inputs.npz", a, b)
    np.save(case.folder / "expected.npy", a.astype(np.float64) @ b.astype(np.float64))


def prepare_network(case: Case) -> None:
    import torch
    from safetensors.numpy import save_file

    from shapewright.torch import build

    workload = case.workload
    plan = workload.plan()
    module = build(plan, initialization_seed=0)
    generator = np.random.default_rng(0)
    with torch.no_grad():
        calibrate(module, torch.from_numpy(sample(workload, CALIBRATION_BATCH, generator)))
        state = module.state_dict()
        owners = {key: state[key].numpy() for key, e in plan.state.items() if not e.tied_to}
        save_file(owners, case.weights)
        x = torch.from_numpy(sample(workload, workload.batch, generator))
        np.savez(case.folder / "inputs.npz", x.numpy())
        has_fused = any(name in plan.to_python_source() for name in _FUSED_IN_23)
        opsets = OPSETS if has_fused else OPSETS[:1]
        for opset in () if workload.suite == "skipping" else opsets:  # Its only peer is PyTorch.
            path = case.folder / f"opset{opset}.onnx"
            torch.onnx.export(module, (x,), path, opset_version=opset, external_data=False)
        expected = module.double()(x.double() if x.is_floating_point() else x)
        np.save(case.folder / "expected.npy", expected.numpy())


def sample(workload: Workload, batch: int, generator: np.random.Generator) -> np.ndarray:
    shape = (batch, *workload.input_shape[1:])
    if workload.vocabulary:
        return generator.integers(workload.vocabulary, size=shape)
    return generator.standard_normal(shape, np.float32)


def calibrate(module, x) -> None:
    """Give batch norms real statistics, as training would, and leave the module in eval mode.

    With the initial ones, activations fade layer by layer, and the check sees only the last bias.
    """
    norms = [each for each in module.modules() if hasattr(each, "running_mean")]
    module.eval()
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        module(x)
    module.eval()


if __name__ == "__main__":
    chosen = Case(all_workloads()[sys.argv[1]], Path(sys.argv[2]))
    (prepare_product if chosen.workload.mode == "matmul" else prepare_network)(chosen)
