"""Checks exported models and runs them in ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from support.backends import assert_close, random_inputs, random_state, sizes_for

from shapewright.ir.interpreter import interpret
from shapewright.onnx import to_model


def session_for(model):
    """`model` is a path or a ModelProto."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_agrees(plan):
    """One exported model gives the interpreter's outputs at two sets of sizes. Returns it."""
    state, program = random_state(plan), plan.lower()
    model = to_model(plan, state)
    session, small = session_for(model), sizes_for(plan)
    for sizes in small, _other_sizes(plan, small):
        inputs = random_inputs(plan, **sizes)
        wanted = interpret(program, {**state, **inputs})
        for actual, (name, array) in zip(session.run(None, inputs), wanted.items(), strict=True):
            assert actual.dtype == array.dtype
            assert_close(actual, array, f"{name} at {sizes}")
    return model


def _other_sizes(plan, small):
    """A batch of one, and every other size larger, where the plan allows."""
    chosen = {}
    for position, name in enumerate(plan.symbols):
        for value in (*[1][position:], *range(small[name] + 3, small[name] + 99), small[name]):
            try:
                plan.bind(**chosen, **{name: value})
            except ValueError:
                continue
            chosen[name] = value
            break
    return chosen
