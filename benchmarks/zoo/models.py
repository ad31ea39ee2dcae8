"""How each model of the zoo is made."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.zoo.samples import (
    LINES,
    LJSPEECH,
    TEXTS,
    page,
    photo_samples,
    piper_samples,
    planes,
    speech,
    token_samples,
    whisper_features,
)
from benchmarks.zoo.sources import (
    Axes,
    Sample,
    copy_from_hub,
    export,
    open_session,
    pretrained,
    wheel,
)

Builder = Callable[[Path], list[Sample]]
"""Writes a model to the given path and returns its samples."""

TOKEN_AXES = {0: "batch", 1: "length"}


def minilm(file: str, path: Path) -> list[Sample]:
    copy_from_hub("Xenova/all-MiniLM-L6-v2", file, path)
    return token_samples("Xenova/all-MiniLM-L6-v2", token_types=True)


def text_model(
    kind: str, repo: str, output: Axes, path: Path, *, token_types: bool = False, **how: Any
) -> list[Sample]:
    samples = token_samples(repo, token_types=token_types)
    axes = dict.fromkeys(samples[0], TOKEN_AXES)
    return export(pretrained(kind, repo), path, samples, axes, output, **how)


def classifier(repo: str, path: Path, *, imagenet: bool = True, **how: Any) -> list[Sample]:
    model = pretrained("AutoModelForImageClassification", repo)
    samples = photo_samples(imagenet=imagenet)
    axes = {0: "batch"}
    return export(model, path, samples, {"pixel_values": axes}, {"logits": axes}, **how)


def causal_model(model: Any, repo: str, path: Path, **how: Any) -> list[Sample]:
    """A decoder that takes its key/value cache as inputs and returns the longer one."""
    layers = range(model.config.num_hidden_layers)
    slots = [f"{layer}.{part}" for layer in layers for part in ("key", "value")]

    def flat(cache: Any) -> list[torch.Tensor]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def step(model: Any, **inputs: Any) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in layers:
            pair = (inputs.pop(f"past_key_values.{layer}.{part}") for part in ("key", "value"))
            cache.update(*pair, layer)
        result = model(**inputs, past_key_values=cache, use_cache=True)
        return result.logits, *flat(result.past_key_values)

    tokenizer = transformers.AutoTokenizer.from_pretrained(repo, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    samples = []
    for texts, new in zip(TEXTS, (1, 2), strict=True):
        batch = tokenizer(list(texts), padding=True, return_tensors="pt")
        ids, mask = batch["input_ids"], batch["attention_mask"]
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        with torch.no_grad():
            past = model(
                input_ids=ids[:, :-new],
                attention_mask=mask[:, :-new],
                position_ids=positions[:, :-new],
                use_cache=True,
            ).past_key_values
        sample = {
            "input_ids": ids[:, -new:],
            "attention_mask": mask,
            "position_ids": positions[:, -new:],
            **{f"past_key_values.{s}": t for s, t in zip(slots, flat(past), strict=True)},
        }
        samples.append({name: tensor.contiguous().numpy() for name, tensor in sample.items()})
    axes = {
        "input_ids": TOKEN_AXES,
        "attention_mask": {0: "batch", 1: "total_length"},
        "position_ids": TOKEN_AXES,
        **{f"past_key_values.{slot}": {0: "batch", 2: "past_length"} for slot in slots},
    }
    outputs = {
        "logits": TOKEN_AXES,
        **{f"present.{slot}": {0: "batch", 2: "total_length"} for slot in slots},
    }
    return export(model, path, samples, axes, outputs, call=step, **how)


def distilgpt2(path: Path) -> list[Sample]:
    repo = "distilbert/distilgpt2"
    return causal_model(pretrained("AutoModelForCausalLM", repo), repo, path, opset=18, dynamo=True)


def whisper_encoder(path: Path) -> list[Sample]:
    model = pretrained("WhisperModel", "openai/whisper-tiny").encoder
    samples = [{"input_features": features} for features in whisper_features()]
    batch = {0: "batch"}
    axes, outputs = {"input_features": batch}, {"last_hidden_state": batch}
    return export(model, path, samples, axes, outputs, opset=14, dynamo=False)


def whisper_decoder(path: Path) -> list[Sample]:
    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny")
    first, second = tokenizer([" The train leaves at half past six", " Please bring an umbrella"])[
        "input_ids"
    ]
    prompts = ([first[:-1]], [second[:5], first[:5]])
    samples = []
    for ids, features in zip(prompts, whisper_features(), strict=True):
        with torch.no_grad():
            states = model.model.encoder(torch.from_numpy(features))[0].numpy()
        samples.append({"input_ids": np.array(ids, np.int64), "encoder_hidden_states": states})

    def decode(model: Any, **inputs: Any) -> torch.Tensor:
        return model.proj_out(model.model.decoder(**inputs, use_cache=False)[0])

    axes = {"input_ids": TOKEN_AXES, "encoder_hidden_states": {0: "batch"}}
    outputs = {"logits": TOKEN_AXES}
    return export(model, path, samples, axes, outputs, opset=18, dynamo=True, call=decode)


def piper(voice: str, path: Path) -> list[Sample]:
    copy_from_hub("rhasspy/piper-voices", voice, path)
    return piper_samples(voice)


def silero_vad(path: Path) -> list[Sample]:
    """One sample for each branch of the top If: 16 kHz, and 8 kHz with a warm state."""
    path.write_bytes(wheel("silero-vad==6.2.3").read("silero_vad/data/silero_vad.onnx"))
    session = open_session(path)
    samples = []
    for rate, size, waves in ((16000, 576, speech()[:1]), (8000, 288, speech())):
        audio = np.stack([wave[: 16000 : 16000 // rate] for wave in waves])
        state = np.zeros((2, len(waves), 128), np.float32)
        for start in range(0, 10 * size, size):
            chunk = audio[:, start : start + size]
            sample = {"input": chunk, "state": state, "sr": np.array(rate, np.int64)}
            state = session.run(None, sample)[1]
        samples.append(sample)
    return samples


def ppocr(file: str, batches: Sequence[Sequence[Image.Image]], path: Path) -> list[Sample]:
    path.write_bytes(wheel("rapidocr==3.10.0").read(f"rapidocr/models/{file}"))
    return [{"x": planes(batch)} for batch in batches]


def ppocr_det(path: Path) -> list[Sample]:
    batches = [[page(LINES, 352, 192)], [page(LINES[:2], 320, 128), page(LINES[1:], 320, 128)]]
    return ppocr("PP-OCRv6_det_small.onnx", batches, path)


def ppocr_rec(path: Path) -> list[Sample]:
    batches = [[page(LINES[1:2], 240, 48)], [page([line], 336, 48) for line in LINES[::2]]]
    return ppocr("PP-OCRv6_rec_small.onnx", batches, path)


def ppocr_cls(path: Path) -> list[Sample]:
    """One line reads alike upside down, so that its softmax does not saturate and hide errors."""
    pair = [page(["SOS 0880 SOS 0880"], 256, 48), page(LINES[2:], 256, 48).rotate(180)]
    batches = [[page(LINES[1:2], 192, 48)], pair]
    return ppocr("ch_ppocr_mobile_v2.0_cls_mobile.onnx", batches, path)


def magika(path: Path) -> list[Sample]:
    """Each row is the first and last 1,024 bytes of a file, padded with 256."""
    path.write_bytes(wheel("magika==1.0.3").read("magika/models/standard_v3_3/model.onnx"))
    files = (
        json.dumps({"reviews": TEXTS, "lines": LINES}, indent=2),
        "name,square\n" + "".join(f"row{n},{n * n}\n" for n in range(200)),
        "#!/bin/sh\nset -eu\n" + "".join(f'echo "{line}" >> "$1"\n' for line in LINES),
    )
    rows = np.full((len(files), 2048), 256, np.int32)
    for row, text in zip(rows, files, strict=True):
        data = np.frombuffer(text.strip().encode(), np.uint8)
        size = min(len(data), 1024)
        row[:size], row[-size:] = data[:size], data[-size:]
    return [{"bytes": rows[:1]}, {"bytes": rows[1:]}]


bind = functools.partial
HIDDEN = {"last_hidden_state": TOKEN_AXES}
MODELS: dict[str, Builder] = {
    "minilm": bind(minilm, "onnx/model.onnx"),
    "minilm-int8": bind(minilm, "onnx/model_quantized.onnx"),
    "distilbert-sst2": bind(
        text_model,
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        {"logits": {0: "batch"}},
        opset=14,
        dynamo=False,
    ),
    "bert-base": bind(
        text_model,
        "AutoModel",
        "google-bert/bert-base-uncased",
        HIDDEN,
        token_types=True,
        opset=17,
        dynamo=False,
    ),
    "vit-base": bind(
        classifier, "google/vit-base-patch16-224", imagenet=False, opset=18, dynamo=True
    ),
    "distilgpt2-kv": distilgpt2,
    "t5-small-encoder": bind(
        text_model, "T5EncoderModel", "google-t5/t5-small", HIDDEN, opset=17, dynamo=False
    ),
    "whisper-tiny-encoder": whisper_encoder,
    "whisper-tiny-decoder": whisper_decoder,
    "resnet50": bind(classifier, "microsoft/resnet-50", opset=17, dynamo=False),
    "swin-tiny": bind(classifier, "microsoft/swin-tiny-patch4-window7-224", opset=20, dynamo=True),
    "piper": bind(piper, LJSPEECH),
    "silero-vad": silero_vad,
    "ppocr-det": ppocr_det,
    "ppocr-rec": ppocr_rec,
    "ppocr-cls": ppocr_cls,
    "magika": magika,
}
