"""Numbers that other tools get wrong stay right in every exported form."""

import runpy

import numpy as np
import pytest
import torch
from support.backends import assert_close, constant_state
from support.onnx_runs import session_for

import shapewright as sw

CASES = {
    "a pad after exp": ("input([B, 2])\nexp()\npad(1, 1)", [([[[0, 1]]], [[0, 1, np.e, 0]])]),
    "a pad after a quotient": (
        "input(a=[B, 2], b=[B, 2])\npad(a / b, 1, 1)",
        [([[[1, 2]], [[2, 4]]], [[0, 0.5, 0.5, 0]])],
    ),
    "a large mean": (
        "input([B, 3])\nlayer_norm(bias=False)",
        [([[[30000, 30002, 30004]]], [[-1.22474, 0, 1.22474]])],
    ),
    "a query with no key": (
        "input(x=[B, T, 1], real=bool[B, T])\nattention(x, 1, bias=False, mask=real)",
        [([[[[2], [4]]] * 2, [[1, 0], [0, 0]]], [[[2], [2]], [[0], [0]]])],
    ),
    "causal attention at every length": (
        "input([B, T, 1])\nattention(1, causal=True, bias=False)",
        [([x], x / 2) for x in (np.arange(length).reshape(1, -1, 1) for length in (1, 2, 4))],
    ),
    "same padding with a stride": (
        'input([B, 1, T])\nconv1d(1, 3, stride=2, padding="same", bias=False)',
        [([[[[1, 2, 3, 4, 5, 6]]]], [[[6, 12, 11]]])],
    ),
    "same padding with an even kernel": (
        'input([B, 1, T])\nconv1d(1, 4, padding="same", bias=False)',
        [([[[[1, 2, 3, 4]]]], [[[6, 10, 9, 7]]])],
    ),
    "no window wholly in padding": (
        "input([B, 1, T])\nmax_pool1d(2, stride=2, padding=1, ceil_mode=True)",
        [([[[[1, 2, 3, 4, 5]]]], [[[1, 3, 5]]])],
    ),
}


def caller_of(path, plan):
    if path.suffix == ".onnx":
        session = session_for(path)
        return lambda arrays: session.run(None, dict(zip(plan.inputs, arrays, strict=True)))[0]
    module = runpy.run_path(str(path))["load"]()
    return lambda arrays: module(*map(torch.from_numpy, arrays)).detach().numpy()


@pytest.mark.parametrize("suffix", [".onnx", ".py"])
@pytest.mark.parametrize("name", CASES)
def test_one_export_gives_the_known_answers(name, suffix, tmp_path):
    source, calls = CASES[name]
    plan, path = sw.resolve(source), tmp_path / f"net{suffix}"
    # Every weight is 1, except that attention's scores are 0.
    sw.export(plan, path, {k: v * ("q_proj" not in k) for k, v in constant_state(plan).items()})
    call, dtypes = caller_of(path, plan), [port.dtype for port in plan.inputs.values()]
    for inputs, expected in calls:
        assert_close(call(list(map(np.array, inputs, dtypes))), expected)
