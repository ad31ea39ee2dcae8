"""What a source model gave on its samples, and the cache that keeps it."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.ir import Array, DType, Tensor
from graphmill.ir.files import mark_used, staged
from graphmill.ir.tensor import Payload, encode
from graphmill.runtime.data import Outputs, Sample

FORMAT = 1
"""Part of each entry's key. Raise it when entries, synthesis or seeding change."""


@dataclass(frozen=True)
class Run:
    """A sample, and what a model gives on it."""

    label: str
    """What messages call the sample."""
    sample: Sample
    outputs: Outputs


@dataclass(frozen=True)
class Recording:
    runs: list[Run] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why there is no run."""
    loads: bool = True


def load_recording(path: Path) -> Recording | None:
    """None if the entry is missing or damaged; the archive has a checksum for each part."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            index = json.loads(archive["index"].tobytes())
            runs = [
                Run(label, _unpack(sample, archive), _unpack(outputs, archive))
                for label, sample, outputs in index["runs"]
            ]
            mark_used(path)
            return Recording(runs, index["warnings"])
    except Exception:  # Damage can surface in zipfile, NumPy or json, as almost any error.
        return None


def save_recording(path: Path, recording: Recording) -> None:
    """A cache that cannot be written only costs time, so that is no error."""
    arrays: dict[str, Any] = {}
    runs = [
        [run.label, _pack(dict(run.sample), arrays), _pack(dict(run.outputs), arrays)]
        for run in recording.runs
    ]
    index = json.dumps({"runs": runs, "warnings": recording.warnings})
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path.parent, ()) as temporary:
            with temporary.open("wb") as file:
                np.savez(file, index=_bytes(index.encode()), **arrays)
            temporary.replace(path)


def _bytes(content: bytes) -> Array:
    return np.frombuffer(content, np.uint8)


def _pack(data: Any, arrays: dict[str, Any]) -> object:
    """The structure as JSON. Tensors go as bytes, since NumPy would pickle text and bfloat16."""
    if isinstance(data, list):
        return {"items": [_pack(item, arrays) for item in data]}
    if isinstance(data, dict):
        return {"pairs": [[key, _pack(item, arrays)] for key, item in data.items()]}
    if data is None:
        return None
    arrays[part := f"t{len(arrays)}"] = _bytes(encode(data))
    return {"part": part, "dtype": int(DType.of(data.dtype)), "shape": data.shape}


def _unpack(packed: Any, archive: Any) -> Any:
    if packed is None:
        return None
    if "items" in packed:
        return [_unpack(item, archive) for item in packed["items"]]
    if "pairs" in packed:
        return {key: _unpack(item, archive) for key, item in packed["pairs"]}
    payload = Payload(archive[packed["part"]].tobytes())
    return Tensor(DType(packed["dtype"]), tuple(packed["shape"]), payload).array()
