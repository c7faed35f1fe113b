"""Reads ONNX files. `operators` says how to add an operator."""
