"""Sound files as people save them, and the spectrogram against transformers'."""

import io
import struct

import numpy as np
import pytest
import soundfile
from transformers import WhisperFeatureExtractor

import shapewright as sw
from shapewright.data import sound_files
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


def encoded(samples, kind, subtype=None, rate=16000, **options):
    soundfile.write(stream := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return stream.getvalue()


@pytest.fixture
def heard(tmp_path):
    def read(content):
        (tmp_path / "sound").write_bytes(content)
        return read_sound(tmp_path / "sound", 16000)

    return read


def test_an_mp3_has_no_gap_between_blocks(heard, monkeypatch):
    monkeypatch.setattr(sound_files, "_SAMPLES_AT_ONCE", 5000)
    np.testing.assert_allclose(heard(encoded(tone(16000), "MP3")), tone(16000), atol=2e-2)


@pytest.mark.parametrize("lost_bytes", [0, 10])
def test_an_mp3_that_does_not_count_its_frames_is_read_to_its_end(heard, lost_bytes):
    samples = np.pad(np.random.default_rng(0).uniform(-0.5, 0.5, 4000), (0, 60000))
    whole = encoded(samples, "MP3", bitrate_mode="VARIABLE", compression_level=0.1)
    uncounted = whole[whole.index(whole[:2], 2) : len(whole) - lost_bytes]
    assert b"Xing" in whole and b"Xing" not in uncounted
    assert len(heard(uncounted)) == pytest.approx(len(samples), abs=2000)
    assert len(heard(whole + uncounted)) == pytest.approx(2 * len(samples), abs=2000)


def test_the_tags_of_an_empty_wav_are_not_sound(heard):
    assert not len(heard(encoded(np.empty(0), "WAV") + b"LIST" + struct.pack("<I", 4) + b"INFO"))


@pytest.mark.parametrize(
    ("kind", "subtype", "before", "after"),
    [
        ("OGG", "VORBIS", b"", b""),
        ("OGG", "OPUS", b"", b""),
        ("MP3", None, b"", b""),
        ("MP3", None, b"ID3\3\0\0\0\0\1\0" + bytes(128 + 50), b"TAG" + bytes(125)),
    ],
    ids=["vorbis", "opus", "mp3", "tagged mp3"],
)
def test_joined_files_are_all_heard(heard, kind, subtype, before, after):
    files = [before + encoded(tone(rate), kind, subtype, rate) + after for rate in (16000, 48000)]
    np.testing.assert_allclose(heard(b"".join(files)), np.tile(tone(16000), 2), atol=5e-2)


@pytest.mark.parametrize(("kind", "length_at"), [("WAV", 40), ("FLAC", 22)])
def test_a_length_that_was_never_written(heard, kind, length_at):
    whole = encoded(tone(16000), kind)
    samples = heard(whole[:length_at] + bytes(4) + whole[length_at + 4 :])
    np.testing.assert_allclose(samples, tone(16000), atol=1e-4)
