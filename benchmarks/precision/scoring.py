"""How a low-precision model compares with its float model."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.latency import time_ratios
from graphmill.ir import Array
from graphmill.runtime.session import open_session

COLUMNS = ("Top-1 %", "SQNR dB", "Size", "Latency", "Safe")
_ROUNDS = 30
_WEIGHT_SLOTS = {
    **dict.fromkeys(["DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"], 1),
    **dict.fromkeys(["QGemm", "QLinearConv", "QLinearMatMul"], 3),
    "QAttention": 1,
}


class Scorer:
    """Scores on `NAME.evaluation/*.npz`, by the first output."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._files = sorted(source.with_suffix(".evaluation").glob("*.npz"))
        self._labels = [np.load(file).get("label") for file in self._files]
        self._expected = self._outputs(source)

    def score(self, result: Path) -> list[str]:
        actual = self._outputs(result)
        pairs = list(zip(self._expected, actual, strict=True))
        signal = sum(np.square(want).sum() for want, _ in pairs)
        noise = sum(np.square(want - got).sum() for want, got in pairs)
        labelled = zip(actual, self._labels, strict=True)
        hits = [np.mean(got.argmax(-1) == label) for got, label in labelled if label is not None]
        with tempfile.TemporaryDirectory(dir=result.parent) as folder:
            np.savez(
                sample := Path(folder, "sample.npz"), allow_pickle=False, **_feed(self._files[0])
            )
            latency, _ = time_ratios(self._source, result, sample, _ROUNDS)
            is_safe = not _can_saturate(result, Path(folder, "executed.onnx"))
        return [
            f"{100 * np.mean(hits):.1f}" if hits else "-",
            f"{10 * np.log10(signal / noise):.1f}" if noise else "exact",
            f"{result.stat().st_size / self._source.stat().st_size:.3f}",
            f"{latency:.2f}",
            "yes" if is_safe else "no",
        ]

    def _outputs(self, model: Path) -> list[Array]:
        session = open_session(model, optimize=True)
        runs = (session.run(_feed(file)) for file in self._files)
        return [np.asarray(next(iter(outputs.values())), np.float64) for outputs in runs]


def _feed(file: Path) -> dict[str, Array]:
    return {name: array for name, array in np.load(file).items() if name != "label"}


def _can_saturate(model: Path, executed: Path) -> bool:
    """Without VNNI, the kernels add two adjacent products in an int16, which holds 255 * 128."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(executed), 3
    ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    graph = onnx.load(executed).graph
    signed = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.INT8}
    for node in graph.node:
        slot = _WEIGHT_SLOTS.get(node.op_type)
        if slot is not None and node.input[slot] in signed:
            rows = _summed_rows(node, onnx.numpy_helper.to_array(signed[node.input[slot]]))
            if np.any(np.abs(rows[:, 0:-1:2].astype(np.int16) + rows[:, 1::2]) > 128):
                return True
    return False


def _summed_rows(node: onnx.NodeProto, weights: Array) -> Array:
    """One row for each output, in the order that the kernel sums."""
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type == "QLinearConv":
        if weights.shape[1] == 1 and attributes.get("group", 1) == len(weights):
            return weights.reshape(-1, 1)  # Depthwise kernels widen before they add.
        return np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
    if weights.ndim > 1 and not attributes.get("transB"):
        weights = np.swapaxes(weights, -1, -2)
    return weights.reshape(-1, weights.shape[-1])
