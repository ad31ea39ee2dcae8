"""Getting a model: from a hub, from a wheel, or through PyTorch's exporters."""

from __future__ import annotations

import functools
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
import transformers
from huggingface_hub import hf_hub_download

Sample = dict[str, np.ndarray]
Axes = Mapping[str, Mapping[int, str]]


def copy_from_hub(repo: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repo, file), path)


@functools.cache
def wheel(requirement: str) -> zipfile.ZipFile:
    """Download a wheel without its dependencies. Nothing is installed."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--only-binary=:all:", "-d", folder, requirement], check=True)
        return zipfile.ZipFile(next(Path(folder).glob("*.whl")))


def pretrained(kind: str, repo: str, **options: Any) -> Any:
    model = getattr(transformers, kind).from_pretrained(repo, dtype=torch.float32, **options)
    return model.eval()


class Wrapper(torch.nn.Module):
    """Gives a model the flat tensors in and out that the exporters need."""

    def __init__(self, model: Any, call: Callable[..., Any] | None, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.call, self.names = model, call, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        inputs = dict(zip(self.names, tensors, strict=True))
        return self.call(self.model, **inputs) if self.call else self.model(**inputs)[0]


def export(
    model: Any,
    path: Path,
    samples: list[Sample],
    axes: Axes,
    outputs: Axes,
    *,
    opset: int,
    dynamo: bool,
    call: Callable[..., Any] | None = None,
) -> list[Sample]:
    """Export with the exporter's defaults, and check the file against PyTorch."""
    names = list(samples[0])
    module = Wrapper(model, call, names).eval()
    tensors = [tuple(torch.from_numpy(s[name]) for name in names) for s in samples]
    options: dict[str, Any]
    if dynamo:
        shapes = tuple(dict(axes.get(name, {})) for name in names)
        options = {"dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": {k: dict(v) for k, v in {**axes, **outputs}.items()}}
    with torch.no_grad():
        torch.onnx.export(
            module,
            tensors[1],
            str(path),
            input_names=names,
            output_names=list(outputs),
            opset_version=opset,
            dynamo=dynamo,
            **options,
        )
        session = open_session(path)
        for sample, arguments in zip(samples, tensors, strict=True):
            result = module(*arguments)
            expected = (result[0] if isinstance(result, tuple) else result).numpy()
            tolerance = 1e-3 * np.abs(expected).max()
            np.testing.assert_allclose(session.run(None, sample)[0], expected, atol=tolerance)
    return samples


def open_session(path: Path | str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
