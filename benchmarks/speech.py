"""Speech to text: the contestants, and what they read. Run as a module, it writes that."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.entries import Entry, Settings, remembering
from benchmarks.workloads import HERE, all_workloads

RATE = 16000
_LONGEST_TEXT = 4096
_WINDOW, _POSITIONS = 3000, 448


def synthesise(path: Path) -> None:
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "155", "-f", HERE / "speech.txt", "-w", path], check=True
    )


def shapewright(case: Case, threads: int) -> Settings:
    import shapewright as sw

    address = f"hf://{case.workload.checkpoint}"
    yield "default", lambda: _entry(sw.Transcriber(address, threads=threads), case)


def transformers(case: Case, threads: int) -> Settings:
    import torch

    torch.set_num_threads(threads)
    yield "default", lambda: _entry(transformers_transcriber(case.workload.checkpoint), case)


def transformers_transcriber(checkpoint: str) -> Callable[..., str]:
    """Greedy decoding, which for longer sound is Whisper's own: one window after another."""
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model = WhisperForConditionalGeneration.from_pretrained(checkpoint, dtype=torch.float32)
    processor = WhisperProcessor.from_pretrained(checkpoint)

    @torch.inference_mode()
    def transcribe(samples: np.ndarray, **options: object) -> str:
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        inputs = processor(
            samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **whole
        )
        (ids,) = model.generate(**inputs, return_timestamps=bool(whole), **options)
        return processor.decode(ids, skip_special_tokens=True).strip()

    return transcribe


def ctranslate2(case: Case, threads: int, *, with_mkl: bool) -> Settings:
    """It decodes one window. The rest is ours, and it is told the language."""
    os.environ["CT2_USE_MKL"] = str(int(with_mkl))  # A process reads this only once.
    import ctranslate2

    from shapewright.data.tokenizer import Tokenizer
    from shapewright.pipelines.speech_settings import SpeechSettings

    address = f"hf://{case.workload.checkpoint}"
    settings, tokenizer = SpeechSettings.of(address), Tokenizer(address)
    times, prompt = settings.timestamps, [settings.start, *settings.prompt("en", False)]

    def build() -> Entry:
        folder = str(case.folder / "ctranslate2")
        model = ctranslate2.models.Whisper(folder, compute_type="float32", intra_threads=threads)

        def transcribe(samples: np.ndarray) -> str:
            frames, start, tokens = settings.spectrogram(samples), 0, []
            while (length := min(frames.shape[1] - start, _WINDOW)) > 0:
                window = np.zeros((1, len(frames), _WINDOW), np.float32)
                window[0, :, :length] = frames[:, start : start + length]
                features = ctranslate2.StorageView.from_array(window)
                (result,) = model.generate(features, [prompt], beam_size=1, max_length=_POSITIONS)
                cuts, resumed = times.cuts(result.sequences_ids[0], length // 2)
                tokens += [token for cut in cuts for token in cut.tokens]
                start += 2 * resumed if resumed else length
            return tokenizer.decode([x for x in tokens if x < times.end_of_text]).strip()

        return _entry(transcribe, case)

    yield "default", build


def _entry(transcribe: Callable[[np.ndarray], str], case: Case) -> Entry:
    (samples,) = case.inputs()
    return remembering(lambda: _as_array(transcribe(samples)))


def _as_array(text: str) -> np.ndarray:
    """So that any other letter is an error beyond the tolerance."""
    return np.array(list(text.encode().ljust(_LONGEST_TEXT)[:_LONGEST_TEXT]), np.float32)


def prepare(case: Case) -> None:
    import torch
    from ctranslate2.converters import TransformersConverter

    from shapewright.data.sound import read_sound

    torch.set_num_threads(1)
    synthesise(case.folder / "speech.wav")
    np.savez(case.folder / "inputs.npz", samples := read_sound(case.folder / "speech.wav", RATE))
    words = transformers_transcriber(case.workload.checkpoint)(samples)
    np.save(case.folder / "expected.npy", _as_array(words))
    TransformersConverter(case.workload.checkpoint).convert(str(case.folder / "ctranslate2"))


if __name__ == "__main__":
    prepare(Case(all_workloads()[sys.argv[1]], Path(sys.argv[2])))
