"""Inputs of different sizes: sentences, photographs, printed lines and speech."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from scipy.signal import resample_poly
from sklearn.datasets import load_sample_images

from benchmarks.zoo.sources import Sample, open_session

TEXTS = (
    (
        "The film starts slowly, but its last hour is the best thing I saw this year.",
        "A dull, overlong mess.",
    ),
    (
        (
            "Nobody expected the small bakery by the station to outlive the department "
            "store, yet forty years on the queue still reaches the corner each morning."
        ),
        "Bring an umbrella.",
        "The train to Lisbon leaves from platform nine at half past six.",
    ),
)
# ruff: noqa: RUF001 (phonetic letters)
PHONEMES = (
    "ðə tɹˈeɪn lˈiːvz æt hˈæf pˈæst sˈɪks.",
    "plˈiːz bɹˈɪŋ ɐn ʌmbɹˈɛlə, bɪkˈʌz ɪt wɪl ɹˈeɪn ɪnðɪ ˈiːvnɪŋ.",
)
LINES = ("Invoice 2048, due in March", "Total: 317.50 EUR", "Thank you for your order")
LJSPEECH = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def token_samples(repo: str, *, token_types: bool = False) -> list[Sample]:
    """Batches of two and three sentences, padded on the right."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    samples = []
    for texts in TEXTS:
        batch = tokenizer(list(texts), padding=True, return_tensors="np")
        sample = {key: batch[key].astype(np.int64) for key in ("input_ids", "attention_mask")}
        if token_types:
            sample["token_type_ids"] = np.zeros_like(sample["input_ids"])
        samples.append(sample)
    return samples


def planes(images: Sequence[Image.Image], mean: Any = 0.5, std: Any = 0.5) -> np.ndarray:
    pixels = (np.stack([np.asarray(image) for image in images]) / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), dtype=np.float32)


def photo_samples(*, imagenet: bool = True) -> list[Sample]:
    """Batches of one and two crops of the photographs that come with scikit-learn."""
    temple, flower = (Image.fromarray(pixels) for pixels in load_sample_images().images)
    crops = [
        photo.crop((left, 0, left + 427, 427)).resize((224, 224), Image.Resampling.BICUBIC)
        for photo, left in ((temple, 20), (flower, 106), (temple, 213))
    ]
    scale = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) if imagenet else (0.5, 0.5)
    return [{"pixel_values": planes(batch, *scale)} for batch in (crops[:1], crops[1:])]


def page(lines: Sequence[str], width: int, height: int) -> Image.Image:
    image = Image.new("RGB", (width, height), (244, 241, 232))
    font = ImageFont.load_default(26)
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((6, 8 + 56 * row), line, fill=(20, 24, 40), font=font)
    return image


def piper_samples(voice: str) -> list[Sample]:
    """One sentence each. Both noise scales are 0, which makes the voice deterministic."""
    config = Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json"))
    table = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    samples = []
    for phonemes in PHONEMES:
        ids = [table[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        samples.append(
            {
                "input": np.array([ids], np.int64),
                "input_lengths": np.array([len(ids)], np.int64),
                "scales": np.array([0, 1, 0], np.float32),
            }
        )
    return samples


@functools.cache
def speech() -> list[np.ndarray]:
    """The two sentences as Piper speaks them, at 16 kHz."""
    session = open_session(hf_hub_download("rhasspy/piper-voices", LJSPEECH))
    waves = [session.run(None, sample)[0].ravel() for sample in piper_samples(LJSPEECH)]
    return [resample_poly(wave, 320, 441).astype(np.float32) for wave in waves]


def whisper_features() -> list[np.ndarray]:
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    return [
        extractor(waves, sampling_rate=16000, return_tensors="np")["input_features"]
        for waves in (speech()[:1], speech()[::-1])
    ]
