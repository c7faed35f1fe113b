"""Published files: from the Hub, and from their makers' packages, if those are installed."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.extent import only_with_everything
from support.onnx_nodes import assert_model_agrees, assert_same, peer_session, port

import shapewright as sw
from shapewright.onnx import InferenceSession
from shapewright.weights.locations import weight_files

pytestmark = only_with_everything
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"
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
    path = from_hub(PIPER)
    calls = (
        {
            "input": RANDOM.integers(14, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),  # Without noise.
        }
        for length in (80, 23, 41)
    )
    assert_model_agrees(path, *calls, tolerance=2e-3)


def kokoro_calls():
    for length, speed in (12, 1), (5, 0.8), (20, 1.5):
        yield {
            "input_ids": np.pad(RANDOM.integers(43, 70, (1, length)), [(0, 0), (1, 1)]),
            "style": RANDOM.standard_normal((1, 256), np.float32) / 10,
            "speed": np.float32([speed]),
        }


def test_kokoro_sounds_alike():
    """ONNX Runtime's own samples change with one ulp of `style`, so that sets the scale."""

    def decibels(session, feeds):
        (samples,) = session.run(None, feeds)[0]
        frames = np.lib.stride_tricks.sliding_window_view(samples, 1024)[::256] * np.hanning(1024)
        bands = np.unique(np.geomspace(2, 512, 32, endpoint=False).astype(int))
        return 10 * np.log10(np.add.reduceat(abs(np.fft.rfft(frames)) ** 2, bands, 1) + 1e-4)

    path = from_hub(KOKORO)
    ours, theirs, errors, noise = InferenceSession(path), peer_session(path), [], []
    for feeds in kokoro_calls():
        wanted, nudged = decibels(theirs, feeds), {"style": np.nextafter(feeds["style"], 9)}
        errors.append(abs(decibels(ours, feeds) - wanted).mean())
        noise.append(abs(decibels(theirs, feeds | nudged) - wanted).mean())
    assert sum(errors) < 1.5 * sum(noise)


def test_kokoro_in_parts():
    """It is cut where rounding is blown up, and each part starts from ONNX Runtime's values.

    It takes the sine of float32 phases of 100,000, and then the angles of a spectrum that is only
    rounding wherever the voice rests.
    """
    model = onnx.load(from_hub(KOKORO))
    (sine,) = (n for n in model.graph.node if n.op_type == "Sin" and "m_source" in n.name)
    (transform,) = (n for n in model.graph.node if n.op_type == "STFT")
    cuts = {sine.input[0]: "phases", transform.output[0]: "spectrum"}
    model.graph.output.extend(port(name, "f4", None) for name in cuts)
    theirs = peer_session(model)
    model.graph.input.extend(port(name, "f4", None) for name in cuts.values())
    for node in model.graph.node:
        node.input[:] = [cuts.get(name, name) for name in node.input]
    ours = InferenceSession(model.SerializeToString())
    del model
    for feeds in kokoro_calls():
        wanted = theirs.run(None, feeds)
        given = dict(zip(cuts.values(), wanted[1:], strict=True))
        assert_same(ours.run(None, feeds | given), wanted, 1e-4)


def test_pipers_own_package_speaks_alike(monkeypatch):
    piper = pytest.importorskip("piper")
    hub = pytest.importorskip("huggingface_hub")
    voice = f"{PIPER.removeprefix('hf://rhasspy/piper-voices/')}.json"
    paths = from_hub(PIPER), hub.hf_hub_download("rhasspy/piper-voices", voice)

    def spoken():
        voice, plain = piper.PiperVoice.load(*paths), {"noise_scale": 0, "noise_w_scale": 0}
        chunks = voice.synthesize(
            "Hello there. Is this the same voice?", piper.SynthesisConfig(**plain)
        )
        return voice.session, [chunk.audio_float_array for chunk in chunks]

    _, wanted = spoken()
    monkeypatch.setattr("onnxruntime.InferenceSession", InferenceSession)
    session, found = spoken()
    assert isinstance(session, InferenceSession) and len(found) == 2
    assert_same(found, wanted, 2e-3)


def test_sileros_own_package_hears_alike(monkeypatch):
    silero, torch = map(pytest.importorskip, ("silero_vad", "torch"))
    times = torch.arange(32000) / 16000
    hum = sum(torch.sin(times * 900 * n) / n for n in range(1, 20)) * torch.sin(times * 9) / 4

    def heard():
        model = silero.load_silero_vad(onnx=True)
        return model.session, [model.audio_forward(hum, rate).numpy() for rate in (16000, 8000)]

    _, wanted = heard()
    monkeypatch.setattr("onnxruntime.InferenceSession", InferenceSession)
    session, found = heard()
    assert isinstance(session, InferenceSession)
    assert_same(found, wanted, 1e-4)
