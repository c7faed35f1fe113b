"""Small ONNX models, compared with ONNX Runtime, and the `onnx` package's own node tests.

From `tests`, `python -m support.onnx_nodes PATTERN...` runs the node tests whose names match.
"""

import functools
import os
import re
import sys
import warnings
from collections import Counter

os.environ.update(ORT_DISABLE_TELEMETRY="1", ALLOW_RELEASED_ONNX_OPSET_ONLY="0")

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shapewright import ShapewrightError
from shapewright.onnx import InferenceSession


class Constant:
    """An input that is stored in the model."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def port(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def graph_of(nodes, inputs, outputs, constants={}):  # noqa: B006
    """`inputs` are ports, and `outputs` names or ports. Types are left to inference."""
    outputs = [onnx.ValueInfoProto(name=o) if isinstance(o, str) else o for o in outputs]
    stored = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, stored)


def model_of(nodes, inputs, outputs, constants={}, opset=21, functions=()):  # noqa: B006
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in sorted(domains))]
    graph = graph_of(nodes, inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def node_model(op_type, *inputs, outputs=1, opset=21, domain="", free=False, **attributes):
    """A model of one node, and its feeds. An input is an array, a `Constant` or None.

    With `free`, every axis of every fed input is free.
    """
    names = ["" if each is None else f"x{number}" for number, each in enumerate(inputs)]
    given = {name: each for name, each in zip(names, inputs, strict=True) if name}
    constants = {name: each.array for name, each in given.items() if isinstance(each, Constant)}
    feeds = {name: np.asarray(each) for name, each in given.items() if name not in constants}
    ports = [port(n, a.dtype, [None] * a.ndim if free else a.shape) for n, a in feeds.items()]
    results = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    return model_of([node], ports, results, constants, opset), feeds


def run_node(op_type, *inputs, **options):
    """Our results for `node_model`: an array, or a list of several."""
    model, feeds = node_model(op_type, *inputs, **options)
    results = InferenceSession(model.SerializeToString()).run(None, feeds)
    return results[0] if len(results) == 1 else results


def peer_session(model):
    """ONNX Runtime's, for a `ModelProto` or a path."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_same(results, wanted, tolerance=None, rtol=None):
    """Floats may differ by `tolerance` of the largest, and all else not at all.

    Each may also differ by `rtol` of itself, which unless it is given is the same fraction.
    """
    for got, want in zip(results, wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            slack = tolerance or (4e-3 if want.dtype == np.float16 else 1e-5)
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=1))
            np.testing.assert_allclose(got, want, rtol=rtol or slack, atol=slack * largest)
        else:
            np.testing.assert_array_equal(got, want)


def assert_model_agrees(model, *calls, tolerance=None):
    """One session gives ONNX Runtime's results for each of the feeds. Returns the session."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    ours, theirs = InferenceSession(source), peer_session(model)
    for feeds in calls:
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), tolerance)
    return ours


def assert_node_agrees(op_type, *inputs, tolerance=None, also=(), **options):
    """`also` has more calls of the same session, each a list of the inputs that are fed."""
    model, feeds = node_model(op_type, *inputs, **{"free": bool(also), **options})
    others = (dict(zip(feeds, map(np.asarray, arrays), strict=True)) for arrays in also)
    return assert_model_agrees(model, feeds, *others, tolerance=tolerance)


@functools.cache
def node_tests():
    """By name. Making them takes several seconds."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {test.name: test for test in load_model_tests(kind="node")}


def check_node_test(test):
    def array(value):
        is_proto = isinstance(value, onnx.TensorProto)
        return numpy_helper.to_array(value) if is_proto else np.asarray(value)

    session = InferenceSession(test.model.SerializeToString())
    for inputs, wanted in test.data_sets:
        feeds = {p.name: array(x) for p, x in zip(test.model.graph.input, inputs, strict=False)}
        assert_same(session.run(None, feeds), map(array, wanted), rtol=test.rtol)


def main(patterns):
    counts = Counter()
    for name, test in node_tests().items():
        if any(re.search(pattern, name) for pattern in patterns):
            try:
                check_node_test(test)
                counts["passed"] += 1
            except (AssertionError, ShapewrightError) as error:
                outcome = "wrong" if isinstance(error, AssertionError) else "refused"
                counts[outcome] += 1
                print(outcome, name, " ".join(str(error).split())[:200], flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])
