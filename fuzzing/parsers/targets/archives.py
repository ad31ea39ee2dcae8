"""The stream archive. Most changes are sealed again, so that they get past its digests."""

import io
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa
from blake3 import blake3

from fuzzing.parsers.mutations import mutate_bytes, mutate_tree, times
from fuzzing.parsers.targets import onnx_models
from fuzzing.parsers.targets.imported import use
from graphmill.formats.onnx import from_proto
from graphmill.formats.reading import read_source, source_ports
from graphmill.formats.stream import archive_chunks
from graphmill.formats.stream.container import Kind, pack, read_index
from graphmill.ir import DType, ModelError
from graphmill.ir.tensor import Payload

_JSON_COLUMNS = ("attributes", "marks", "metadata", "extra", "declared", "default")
_WORDS = [*map(str, DType), "input", "initializer", "result", "Constant", "If", "Loop", "\ud800"]
_WORDS += ["sequence", "optional", "sparse", "map:int64", "map:", "opaque:a:b", "N*N + 1", "_1"]
_WORDS += ["int", "ints", "float", "string", "tensor", "graph", "graphs", "ref", "doc", "\udc80"]
_WORDS += ["data_file", "varints", "training_info", "configuration", "value_info", "input_order"]
_WORDS += ["input_descriptions", "equal_dims", "ledger", "../secret.bin", "model.onnx", "w.bin"]
_WORDS += ["quantization_annotation", "device_configurations", "graphmill.states"]


def seeds() -> list[bytes]:
    models = [from_proto(proto) for proto in onnx_models.models()]
    models[1].header.extra["data_file"] = "w.bin"
    models[1].header.marks["equal_dims"] = ["N"]
    models[1].nodes()[0].marks["keep_precision"] = "a reason"
    return [b"".join(archive_chunks(model, b"custom")) for model in models]


def mutate(seed: bytes, rng: Random) -> bytes:
    if (way := rng.random()) < 0.05:
        return mutate_bytes(seed, rng)
    if way < 0.1:
        return _with_another_footer(seed, rng)
    sections = list(_sections(seed))
    for _ in times(rng) if way > 0.9 else [0]:
        at = rng.randrange(len(sections) - 4, len(sections))
        kind, content = original = sections[at]
        if way < 0.13:
            sections[rng.randrange(len(sections))] = rng.choice([original, (Kind.WEIGHT, b"")])
        elif way < 0.25:
            sections[at] = kind, mutate_bytes(content, rng)
        elif kind is Kind.HEADER:
            mutate_tree(header := json.loads(content), rng, _WORDS)
            sections[at] = kind, json.dumps(header).encode()
        else:
            sections[at] = kind, _mutate_table(content, rng)
    return b"".join(pack([(kind, Payload(content)) for kind, content in sections], 1))


@cache
def _sections(archive: bytes) -> list[tuple[Kind, bytes]]:
    _, sections = read_index(io.BytesIO(archive), len(archive))
    return [(s.kind, archive[s.offset : s.offset + s.size]) for s in sections]


def _with_another_footer(archive: bytes, rng: Random) -> bytes:
    preamble, start = archive[:16], -(56 * len(_sections(archive)) + 16 + 40)
    index = mutate_bytes(archive[start:-40], rng)
    return archive[:start] + index + blake3(preamble + index).digest() + archive[-8:]


def _mutate_table(file: bytes, rng: Random) -> bytes:
    table = pa.ipc.open_file(file).read_all()
    for _ in range(20):
        # Many changes give a cell that its column cannot hold.
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            table = pa.Table.from_pylist(_mutate_rows(table.to_pylist(), rng), table.schema)
            break
    options = pa.ipc.IpcWriteOptions(compression="zstd" if rng.random() < 0.02 else None)
    with pa.ipc.new_file(sink := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=rng.choice([None] * 9 + [3]))
    return sink.getvalue()


def _mutate_rows(rows: list[dict[str, Any]], rng: Random) -> list[dict[str, Any]]:
    if not rows or rng.random() < 0.1:
        return rng.choice([rows[1:], rows[:-1], rows + rows[-1:], rng.sample(rows, len(rows))])
    row = rng.choice(rows)
    texts = [column for column in _JSON_COLUMNS if row.get(column)]
    if texts and rng.random() < 0.5:
        column = rng.choice(texts)
        with suppress(json.JSONDecodeError):
            mutate_tree(holder := [json.loads(row[column])], rng, _WORDS)
            row[column] = json.dumps(holder[0]) if holder else None
    elif rng.random() < 0.3:
        column = rng.choice(list(row))
        row[column] = rng.choice(rows)[column]
    else:
        mutate_tree(row, rng, _WORDS)
    if isinstance(row.get("data"), bytes):
        row |= {"digest": blake3(row["data"]).hexdigest(), "nbytes": len(row["data"])}
    return rows


def prepare(folder: Path) -> None:
    """An archive refers to no other file."""


def read(content: bytes, folder: Path) -> None:
    (path := folder / "model.gmill").write_bytes(content)
    model = read_source(path)
    try:
        source_ports(path)
    except ModelError as error:
        raise AssertionError(f"only its ports are refused: {error}") from error
    use(model, folder)
