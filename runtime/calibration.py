"""Statistics of a model's values on its calibration samples, streamed and cached."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from blake3 import blake3

from graphmill.formats.onnx import write_model
from graphmill.ir import Declared, DType, Graph, Node, Port, Value
from graphmill.ir.files import mark_used
from graphmill.ir.store import graph_digest
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.libraries import library_digests
from graphmill.runtime.observers import Observer
from graphmill.runtime.samples.series import digest_of, run_each
from graphmill.runtime.session import Session, open_session
from graphmill.runtime.statistics import Method, Request, Statistics
from graphmill.runtime.subject import Subject as WrittenModel

__all__ = ["Method", "Request", "Statistics", "collect"]

Subject = TypeVar("Subject", bound=Value | Node)
"""A node stands for its first input, so that each reader of a value can have its own request."""

FORMAT = 1
"""Part of each entry's key. Raise it when the entries or the observers change."""
_COVARIANCE_BYTES = 640 << 20
"""Covariances beyond this wait for another round through the samples."""


def collect(
    model: Graph,
    requests: Mapping[Subject, Request],
    samples: Sequence[Sample],
    cache: Path | None = None,
) -> dict[Subject, Statistics]:
    """Leaves out what no run shows: values in bodies, empty ones, and all without samples."""
    places = {value: place for place, value in enumerate(model.values())}
    asked = [
        (subject, value, request)
        for subject, request in requests.items()
        if (value := _value_of(subject)) in places
        and value.dtype not in (DType.UNDEFINED, DType.STRING)
    ]
    if not asked or not samples:
        return {}
    base = [FORMAT, graph_digest(model), digest_of(samples), *library_digests()] if cache else []
    found: dict[Subject, Statistics] = {}
    missing: list[tuple[Subject, Value, Request, Path | None]] = []
    for subject, value, request in asked:
        window = request.window and places[request.window.output]
        key = [*base, places[value], request.axis, request.histogram, request.covariance, window]
        entry = cache and cache / blake3(json.dumps(key).encode()).hexdigest()
        if entry and (known := _load(entry)):
            found[subject] = known
        else:
            missing.append((subject, value, request, entry))
    for part in _rounds([_covariance_bytes(value, request) for _, value, request, _ in missing]):
        observers = _observe(model, [item[1:3] for item in missing[part]], samples, cache)
        for subject, _, _, entry in missing[part]:
            statistics = observers.pop(0).result()
            found[subject] = _save(entry, statistics) if entry else statistics
    return {subject: found[subject] for subject, _, _ in asked if found[subject].count}


def _value_of(subject: Value | Node) -> Value:
    return subject.operands[0] if isinstance(subject, Node) else subject


def _covariance_bytes(value: Value, request: Request) -> int:
    if not request.covariance:
        return 0
    if request.window:
        sizes, groups = (
            (request.window.operands[1].shape or ())[1:],
            request.window.attrs.int("group"),
        )
    else:
        sizes, groups = (value.shape or ())[request.axis :][:1], 1
    return 4 * groups * math.prod(size for size in sizes if isinstance(size, int)) ** 2


def _rounds(sizes: Sequence[int]) -> Iterator[slice]:
    start = held = 0
    for index, size in enumerate(sizes):
        if held and held + size > _COVARIANCE_BYTES:
            yield slice(start, index)
            start, held = index, 0
        held += size
    if sizes:
        yield slice(start, None)


def _observe(
    model: Graph,
    watched: Sequence[tuple[Value, Request]],
    samples: Sequence[Sample],
    cache: Path | None,
) -> list[Observer]:
    observers = [Observer(request, len(samples)) for _, request in watched]
    with _scratch(cache) as folder:
        path = Path(folder, "observed.onnx")
        _write_exposing(model, [value for value, _ in watched], path)
        session: Session | None = None

        def run(sample: Sample) -> Outputs:
            nonlocal session
            session = session or _open_seeded(path, sample)
            return session.run(sample)

        try:
            for outputs in run_each(run, samples):
                for (value, _), observer in zip(watched, observers, strict=True):
                    observer.see(np.asarray(outputs[value.name]))
                del outputs
        except RunError as error:
            raise RunError(f"the model does not run on its calibration samples: {error}") from error
    return observers


def _open_seeded(path: Path, first: Sample) -> Session:
    """Random operators must draw alike each time, or the same build would give other bytes."""
    written = WrittenModel.read(path)
    with written.seeded(written.draws, seed=0) as runnable:
        return open_session(runnable, allowance=written.allowance([first]).with_leeway())


def _scratch(cache: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Beside the cache, since the system's folder may be too small for a model."""
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=cache, prefix=".")


def _write_exposing(model: Graph, values: Sequence[Value], path: Path) -> None:
    ports = model.output_ports
    added = [value for value in dict.fromkeys(values) if model not in value.output_of]
    model.set_outputs([*ports, *(Port(value, Declared(value.dtype)) for value in added)])
    try:
        write_model(model, path)
    finally:
        model.set_outputs(ports)


def _save(entry: Path, statistics: Statistics) -> Statistics:
    """Returns the same statistics, with their covariance out of memory."""
    fields: dict[str, Any] = {k: v for k, v in vars(statistics).items() if v is not None}
    covariance = fields.pop("held_covariance", None)
    with _scratch(entry.parent) as folder:
        if covariance is not None:
            np.save(staged := Path(folder, "covariance.npy"), covariance)
            fields["seal"] = _seal(staged)
            held = staged.replace(entry.with_suffix(".npy"))
            statistics = replace(statistics, held_covariance=held)
        np.savez(staged := Path(folder, "entry.npz"), **fields)
        staged.replace(entry.with_suffix(".npz"))
    return statistics


def _load(entry: Path) -> Statistics | None:
    """None if the entry is missing or damaged; the archive has a checksum for each part."""
    # Damage can surface in zipfile or NumPy, as almost any error.
    with contextlib.suppress(Exception), entry.with_suffix(".npz").open("rb") as file:
        fields = {name: part if part.ndim else part.item() for name, part in np.load(file).items()}
        if "seal" in fields:
            fields["held_covariance"] = entry.with_suffix(".npy")
            if fields.pop("seal") != _seal(fields["held_covariance"]):
                return None
            mark_used(fields["held_covariance"])
        mark_used(entry.with_suffix(".npz"))
        return Statistics(**fields)
    return None


def _seal(path: Path) -> str:
    return blake3().update_mmap(path).hexdigest()
