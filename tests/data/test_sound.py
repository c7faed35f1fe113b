"""Sound files as people save them, and the spectrogram against transformers'."""

import struct

import numpy as np
import pytest
import soundfile
from transformers import WhisperFeatureExtractor

import shapewright as sw
from shapewright.data.sound import LogMel, read_sound


def tone(rate):
    seconds = np.arange(rate) / rate
    return 0.4 * np.sin(2 * np.pi * 440 * seconds) * np.sin(np.pi * seconds)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "error"),
    [
        ("a.wav", "PCM_16", 16000, 1e-4),
        ("a.WAV", "PCM_24", 48000, 1e-4),
        ("a.wav", "FLOAT", 44100, 1e-4),
        ("a.wav", "PCM_U8", 11025, 2e-2),
        ("a.wav", "ULAW", 8000, 2e-2),
        ("a.aiff", "PCM_16", 22050, 1e-4),
        ("a.flac", "PCM_16", 96000, 1e-4),
        ("é 猫.ogg", "VORBIS", 44100, 2e-2),
        ("a.ogg", "OPUS", 48000, 5e-2),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2e-2),
    ],
)
def test_any_format_rate_and_channels_give_the_same_samples(tmp_path, name, subtype, rate, error):
    soundfile.write(tmp_path / name, np.outer(tone(rate), [0.5, 1.5]), rate, subtype)
    samples = read_sound((tmp_path / name).rename(tmp_path / f"{name}.misnamed"), 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, tone(16000), atol=error)


def test_a_wav_from_a_pipe_has_no_true_length(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(16000), 16000)
    whole, unknown = path.read_bytes(), struct.pack("<I", 2**32 - 1)
    path.write_bytes(whole[:4] + unknown + whole[8:40] + unknown + whole[44:])
    np.testing.assert_allclose(read_sound(path, 16000), tone(16000), atol=1e-4)


@pytest.mark.parametrize("name", ["a.wav", "a.raw"])
@pytest.mark.parametrize("content", [b"", b"words", b"RIFF\0\0\0\0WAVE", b"\0\0\0 ftypM4A " * 9])
def test_what_is_not_sound_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sw.ShapewrightError, match=f"{name} as sound") as caught:
        read_sound(tmp_path / name, 16000)
    assert caught.value.code == "E_FILE"


@pytest.mark.parametrize(("bands", "length"), [(80, 90001), (128, 1600)])
def test_the_spectrogram_is_that_of_transformers(bands, length):
    samples = np.random.default_rng(0).normal(size=length) * np.geomspace(1e-6, 1, length)
    samples, options = samples.astype(np.float32), {"truncation": False, "padding": "longest"}
    theirs = WhisperFeatureExtractor(bands)(samples, sampling_rate=16000, **options)
    np.testing.assert_allclose(LogMel(bands=bands)(samples), theirs.input_features[0], atol=1e-4)
