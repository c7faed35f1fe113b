"""Teaches PyTorch's older ONNX exporter the fused calls that it lacks."""


def register_missing_ops() -> None:
    pass
