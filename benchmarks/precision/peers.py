"""Other tools' quantizers. `python peers.py PEER SOURCE TARGET` runs one, without graphmill."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx


def _samples(source: Path) -> list[dict[str, Any]]:
    return [dict(np.load(f)) for f in sorted(source.with_suffix(".calibration").glob("*.npz"))]


class _Reader:
    """Hands samples to onnxruntime's calibrators, whole or in strides."""

    def __init__(self, source: Path) -> None:
        self._samples = _samples(source)
        self._pending = iter(self._samples)

    def __len__(self) -> int:
        return len(self._samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._pending, None)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._pending = iter(self._samples[start_index:end_index])


def _ort_static(source: Path, target: Path, *, tuned: bool = False) -> None:
    ort = import_module("onnxruntime.quantization")
    settings = {
        "per_channel": True,
        "reduce_range": True,
        "activation_type": ort.QuantType.QUInt8,
        "calibrate_method": ort.CalibrationMethod.Percentile,
        # Otherwise all activations stay in memory, and samples of different lengths fail.
        "extra_options": {"CalibStridedMinMax": 1},
    }
    ort.quantize_static(source, target, _Reader(source), **(settings if tuned else {}))


def _ort_dynamic(source: Path, target: Path, *, unsigned: bool = False) -> None:
    ort = import_module("onnxruntime.quantization")
    settings = {"per_channel": True, "weight_type": ort.QuantType.QUInt8} if unsigned else {}
    ort.quantize_dynamic(source, target, **settings)


def _ort_nbits(source: Path, target: Path) -> None:
    quantizer = import_module(
        "onnxruntime.quantization.matmul_nbits_quantizer"
    ).MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21),
        block_size=32,
        accuracy_level=4,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    quantizer.model.model.ir_version = max(10, quantizer.model.model.ir_version)
    onnx.save(quantizer.model.model, target)


def _nncf(source: Path, target: Path, *, transformer: bool = False) -> None:
    nncf, samples = import_module("nncf"), _samples(source)
    kind = nncf.ModelType.TRANSFORMER if transformer else None
    dataset, model = nncf.Dataset(samples), onnx.load(source)
    onnx.save(nncf.quantize(model, dataset, subset_size=len(samples), model_type=kind), target)


def _nncf_weights(source: Path, target: Path, *, mode: str) -> None:
    nncf = import_module("nncf")
    onnx.save(nncf.compress_weights(onnx.load(source), mode=nncf.CompressWeightsMode(mode)), target)


def _converter(source: Path, target: Path) -> None:
    float16 = import_module("onnxconverter_common.float16")
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


PEERS: dict[str, dict[str, Callable[[Path, Path], None]]] = {
    "int8": {
        "ort-static": _ort_static,
        "ort-static-7bit-percentile": partial(_ort_static, tuned=True),
        "nncf": _nncf,
        "nncf-smooth": partial(_nncf, transformer=True),
    },
    "int8-dynamic": {
        "ort-dynamic": _ort_dynamic,
        "ort-dynamic-u8u8": partial(_ort_dynamic, unsigned=True),
    },
    "int8-weights": {"nncf-weights8": partial(_nncf_weights, mode="int8_asym")},
    "int4-weights": {
        "ort-nbits4": _ort_nbits,
        "nncf-weights4": partial(_nncf_weights, mode="int4_sym"),
    },
    "fp16": {"converter-fp16": _converter},
}

if __name__ == "__main__":
    [quantize] = [peers[sys.argv[1]] for peers in PEERS.values() if sys.argv[1] in peers]
    quantize(Path(sys.argv[2]), Path(sys.argv[3]))
