"""`Transcriber`, against transformers' own decoding of the same sound."""

import json
import pickle
import shutil

import numpy as np
import pytest
import soundfile
import torch
from support.cli import run
from support.extent import costly
from support.published import fetched
from support.seeded_checkpoints import edit_config, seeded_model
from tokenizers import Tokenizer, models
from transformers import GenerationConfig

import shapewright as sw
from benchmarks import speech
from shapewright.data.sound import LogMel, read_sound
from shapewright.pipelines.speech_settings import SpeechSettings

END, WINDOW = 30, 3200  # The ids below the first are words. The second is in samples.
SETTINGS = {
    "eos_token_id": END,
    "pad_token_id": END,
    "decoder_start_token_id": 31,
    "lang_to_id": {"<|en|>": 32, "<|de|>": 33, "<|fr|>": 34},
    "task_to_id": {"translate": 35, "transcribe": 36},
    "no_timestamps_token_id": 38,
    "is_multilingual": True,
    "suppress_tokens": [3, 31, 32, 33, 34, 35, 36, 37],
    "begin_suppress_tokens": [5, END],
    "max_initial_timestamp_index": 2,
    "max_length": 24,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("whisper")


@pytest.fixture(scope="module")
def reference(folder):
    options = {"decoder_layers": 1, "max_target_positions": 24, "tie_word_embeddings": False}
    model = seeded_model("WhisperForConditionalGeneration", **options)
    with torch.no_grad():  # So that what is said depends on the sound, and often ends.
        model.model.decoder.layers[0].encoder_attn.out_proj.weight *= 3
        model.model.decoder.embed_tokens.weight *= 6
        model.model.decoder.embed_positions.weight *= 6
        model.proj_out.weight *= 3
    model.generation_config = GenerationConfig(**SETTINGS)
    model.save_pretrained(folder)
    words = models.WordLevel({f"w{n}": n for n in range(50)}, "w0")
    Tokenizer(words).save(str(folder / "tokenizer.json"))
    return model


@pytest.fixture(scope="module")
def transcriber(folder, reference):
    return sw.Transcriber(folder)


def noise(length):
    draws = np.random.default_rng(length)
    loudness = np.repeat(10 ** draws.uniform(-4, 0, length // 200 + 1), 200)[:length]
    return (draws.uniform(-1, 1, length) * loudness).astype(np.float32)


def decoded(reference, samples, **options):
    frames = LogMel(bands=5)(np.pad(samples, (0, max(WINDOW - len(samples), 0))))
    mask = torch.ones(1, frames.shape[1], dtype=torch.long)
    return reference.generate(torch.tensor(frames[None]), attention_mask=mask, **options)


def text_of(ids):
    return " ".join(f"w{n}" for n in ids.tolist() if n < END)


@pytest.mark.parametrize(
    ("length", "options", "theirs"),
    [
        (1, {}, {}),
        (2000, {"language": "de"}, {"language": "de"}),
        (WINDOW, {"language": "fr", "translate": True}, {"language": "fr", "task": "translate"}),
    ],
)
def test_one_window(transcriber, reference, length, options, theirs):
    (ids,) = decoded(reference, noise(length), **theirs)
    assert transcriber(noise(length), **options) == text_of(ids) != ""


@pytest.mark.parametrize("length", [3000, 3400, 5555, 6400, 9001, 12345])
def test_segments_and_their_times(transcriber, reference, length):
    theirs = decoded(reference, noise(length), return_timestamps=True, return_segments=True)
    expected = [
        (round(float(x["start"]), 3), round(float(x["end"]), 3), text_of(x["tokens"]))
        for x in theirs["segments"][0]
    ]
    assert list(transcriber.segments(noise(length))) == expected
    assert length <= WINDOW or transcriber(noise(length)) == text_of(theirs["sequences"][0])


@pytest.mark.parametrize(
    "settings",
    [
        {"language": "French"},
        {"language": "<|de|>", "task": "translate", "max_length": 5},
        {"task": "transcribe", "return_timestamps": True},
        {"forced_decoder_ids": [[1, None], [2, 36]], "max_new_tokens": 9},
        {"forced_decoder_ids": [[1, 33], [2, 35], [3, 38]]},
    ],
)
def test_the_settings_of_a_tuned_checkpoint(
    transcriber, reference, folder, tmp_path, monkeypatch, settings
):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(json.dumps(SETTINGS | settings))
    monkeypatch.setattr(reference, "generation_config", GenerationConfig(**SETTINGS | settings))
    (ids,) = decoded(reference, noise(999))
    assert sw.Transcriber(tmp_path, model=transcriber.model)(noise(999)) == text_of(ids)


@pytest.mark.parametrize(
    ("option", "value"), [("num_beams", 5), ("forced_bos_token_id", 4), ("language", "Elvish")]
)
def test_other_settings_are_refused_by_name(reference, folder, tmp_path, option, value):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(json.dumps(SETTINGS | {option: value}))
    with pytest.raises(sw.ShapewrightError, match=f"sets {option}"):
        sw.Transcriber(tmp_path)


def test_generation_settings_replace_those_of_the_network(reference, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    edit_config(tmp_path, begin_suppress_tokens=[7], num_beams=5)
    settings = SETTINGS | {"begin_suppress_tokens": None}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    assert not SpeechSettings.of(str(tmp_path)).suppressed_at_first.size


def test_the_command(transcriber, folder, tmp_path):
    soundfile.write(path := tmp_path / "talk.flac", noise(9000), 22050)
    assert run("run", folder, path) == (0, transcriber(path) + "\n", "")
    (said,) = json.loads(run("run", folder, path, "--timestamps", "--language=de", "--json").out)
    assert said["segments"] == [x._asdict() for x in transcriber.segments(path, language="de")]
    assert "E_FILE" in run("run", folder, tmp_path / "absent.wav").err
    assert "--pair" in run("run", folder, path, "--pair").err


def test_a_model_of_another_kind_is_refused(folder, reference):
    for model in "model.safetensors", sw.compile(sw.resolve("input([B, 2])\nrelu()")):
        with pytest.raises(sw.ShapewrightError, match="takes input_features"):
            sw.Transcriber(folder, model=model)


def test_no_sound_has_no_words(transcriber):
    assert transcriber(np.empty(0)) == ""


@pytest.mark.parametrize(
    ("sound", "options", "words"),
    [
        (np.zeros(9, np.int16), {}, "int16"),
        (np.zeros((9, 2)), {}, r"\[9, 2\]"),
        (np.full(9, np.nan), {}, "NaN"),
        (np.zeros(9), {"rate": 0}, "rate"),
        ("a.wav", {"rate": 8000}, "rate"),
        (np.zeros(9), {"language": "xx"}, "no language 'xx'"),
    ],
)
def test_refusals_name_their_cause(transcriber, sound, options, words):
    with pytest.raises(sw.ShapewrightError, match=words):
        transcriber(sound, **options)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
@pytest.mark.parametrize("repository", [costly("openai/whisper-tiny")])
def test_a_minute_of_speech(repository, tmp_path):
    speech.synthesise(path := tmp_path / "talk.wav")
    ours, samples = sw.Transcriber(fetched(f"hf://{repository}")), read_sound(path, speech.RATE)
    theirs = speech.transformers_transcriber(repository)
    assert len(samples) >= 60 * speech.RATE
    assert ours(path) == theirs(samples)
    start = samples[: 5 * speech.RATE]
    assert ours(start) == theirs(start) and "lighthouse" in ours(start)


def test_a_transcriber_pickles(transcriber):
    assert pickle.loads(pickle.dumps(transcriber))(noise(2000)) == transcriber(noise(2000))
