"""Proof by running that a result computes what its source does."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import onnx
from blake3 import blake3

from graphmill.formats.import_options import DEFAULT_IMPORT, ImportOptions
from graphmill.formats.onnx import from_proto, write_model
from graphmill.formats.onnx.writing import MAX_MODEL_BYTES
from graphmill.formats.reading import is_circle, read_source
from graphmill.ir import ModelError
from graphmill.ir.inference import infer_shapes
from graphmill.runtime.data import Sample
from graphmill.runtime.libraries import library_digests
from graphmill.runtime.recording import FORMAT
from graphmill.runtime.reference import Reference
from graphmill.runtime.relation import SAME_INTERFACE, Relation
from graphmill.runtime.samples import fit_sample, load_samples
from graphmill.runtime.subject import Subject
from graphmill.runtime.verdict import Outcome, Settings, Verdict

__all__ = [
    "Outcome",
    "Reference",
    "Relation",
    "Settings",
    "Subject",
    "Verdict",
    "check_file",
    "check_proto",
    "open_proto_reference",
    "open_reference",
    "verify",
    "verify_protos",
]


def verify(
    source: Path,
    result: Path,
    settings: Settings,
    *,
    samples: Sequence[Path] = (),
    cache: Path | None = None,
    source_digest: str | None = None,
    relation: Relation = SAME_INTERFACE,
) -> Verdict:
    """Raises ModelError for a source or sample that cannot be read, or a missing provider."""
    for path in source, result:
        _refuse_beyond_limits(path, settings.reading)
    reference = open_reference(
        source,
        settings,
        samples=samples,
        cache=cache,
        source_digest=source_digest,
        relation=relation,
    )
    verdict = check_file(reference, result, settings.reading)
    if is_circle(result) and verdict.outcome is Outcome.EQUAL:  # So far only its import has run.
        from graphmill.runtime.litert.oracle import Oracle

        return Oracle(result, reference.samples, settings).confirm(verdict)
    return verdict


def _refuse_beyond_limits(path: Path, reading: ImportOptions) -> None:
    """Some only show in inference, and ONNX's checker has none. Other faults are told later."""
    try:
        graph = read_source(path, reading, infer=False)
    except ModelError:
        return
    infer_shapes(graph)


def check_file(
    reference: Reference, result: Path, reading: ImportOptions = DEFAULT_IMPORT
) -> Verdict:
    try:
        subject = Subject.read(result, reading)
    except ModelError as error:
        return _unreadable(error)
    return reference.check(subject)


def open_reference(
    source: Path,
    settings: Settings,
    *,
    samples: Sequence[Path] = (),
    cache: Path | None = None,
    source_digest: str | None = None,
    relation: Relation = SAME_INTERFACE,
) -> Reference:
    """The source's outputs are kept in the folder `cache` if there is a digest to find them by."""
    subject = Subject.read(source, settings.reading)
    loaded = load_samples(samples, subject.graph)
    labels = [f"sample {path.name}" for path in samples]
    if len(set(labels)) < len(labels):
        labels = [f"sample {path}" for path in samples]
    labels = [os.fsencode(label).decode(errors="backslashreplace") for label in labels]
    keyed = None
    if cache is not None and source_digest is not None:
        keyed = cache, _cache_key(source_digest, samples, labels, settings)
    labelled = dict(zip(labels, loaded, strict=True))
    if is_circle(source):
        from graphmill.runtime.litert.reference import ImportedReference

        return ImportedReference(source, subject, settings, labelled, relation, keyed)
    return Reference(subject, settings, labelled, relation, keyed)


def verify_protos(
    before: onnx.ModelProto,
    after: onnx.ModelProto,
    settings: Settings,
    samples: Sequence[Sample] = (),
    relation: Relation = SAME_INTERFACE,
) -> Verdict:
    """The same for models in memory, which are not changed."""
    with ExitStack() as stack:
        return check_proto(open_proto_reference(before, settings, samples, relation, stack), after)


def open_proto_reference(
    model: onnx.ModelProto,
    settings: Settings,
    samples: Sequence[Sample],
    relation: Relation,
    stack: ExitStack,
) -> Reference:
    """The reference lasts as long as the stack."""
    source = _in_memory(model, stack)
    fitted = {
        f"sample {number}": fit_sample(sample, source.graph, f"sample {number}")
        for number, sample in enumerate(samples, 1)
    }
    return Reference(source, settings, fitted, relation)


def check_proto(reference: Reference, after: onnx.ModelProto) -> Verdict:
    with ExitStack() as stack:
        try:
            result = _in_memory(after, stack)
        except ModelError as error:
            return _unreadable(error)
        return reference.check(result)


def _unreadable(error: ModelError) -> Verdict:
    return Verdict(Outcome.DIFFERENT, f"the result cannot be read: {error}")


def _in_memory(proto: onnx.ModelProto, stack: ExitStack) -> Subject:
    graph = from_proto(proto, infer=False)
    if graph.header.source_bytes <= MAX_MODEL_BYTES:
        return Subject(proto.SerializeToString(), graph)
    # Protobuf parses nothing this large, so the weights go to a data file.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="graphmill-"))
    return Subject(write_model(graph, Path(folder, "model.onnx"))[-1], graph)


def _cache_key(
    source_digest: str, samples: Sequence[Path], labels: list[str], settings: Settings
) -> str:
    import onnxruntime

    digests = [blake3(path.read_bytes()).hexdigest() for path in samples]
    parts = [FORMAT, source_digest, digests, labels, settings.seed, settings.provider]
    parts += library_digests()
    return blake3(json.dumps([*parts, onnxruntime.__version__]).encode()).hexdigest()
