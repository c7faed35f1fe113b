"""Published files: two from the Hub, and two that come with packages, if those are installed."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.extent import EVERYTHING
from support.onnx_nodes import assert_model_agrees

import shapewright as sw
from shapewright.weights.locations import weight_files

pytestmark = pytest.mark.skipif(not EVERYTHING, reason="SHAPEWRIGHT_TEST_ALL is not set")
RANDOM = np.random.default_rng(0)


def from_hub(address):
    try:
        return weight_files(address)[0]
    except sw.ShapewrightError as error:
        pytest.skip(error.message)


def from_package(package, path):
    if (found := find_spec(package)) is None:
        pytest.skip(f"{package} is not installed")
    return Path(found.origin).parent / path


def compilations(session):
    return session._network.compiler.compilations


def test_minilm():
    def call(*shape):
        mask = np.arange(shape[1]) < RANDOM.integers(1, shape[1] + 1, (shape[0], 1))
        return {
            "input_ids": RANDOM.integers(1000, 20000, shape),
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }

    path = from_hub("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    calls = call(1, 128), call(3, 17), call(1, 1)
    assert compilations(assert_model_agrees(path, *calls, tolerance=1e-4)) == 1


def test_magika():
    path = from_package("magika", "models/standard_v3_3/model.onnx")
    calls = ({"bytes": RANDOM.integers(32, 127, (n, 2048), np.int32)} for n in (1, 3, 2))
    assert compilations(assert_model_agrees(path, *calls, tolerance=1e-4)) == 1


def test_silero_vad():
    calls = (
        {
            "input": RANDOM.standard_normal((batch, length), np.float32),
            "state": RANDOM.standard_normal((2, batch, 128), np.float32),
            "sr": np.array(rate),
        }
        for batch, length, rate in [(1, 576, 16000), (3, 576, 16000), (2, 288, 8000)]
    )
    assert_model_agrees(from_package("silero_vad", "data/silero_vad.onnx"), *calls, tolerance=1e-4)


def test_piper():
    path = from_hub("hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    calls = (
        {
            "input": RANDOM.integers(14, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),  # Without noise.
        }
        for length in (80, 23, 41)
    )
    assert_model_agrees(path, *calls, tolerance=2e-3)
