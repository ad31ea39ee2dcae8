"""The reader and the importer of TFLite and Circle files, and their repacking for LiteRT."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from fuzzing.parsers.mutations import (
    mutate_bytes,
    mutate_integer,
    mutate_text,
    some_float,
    times,
    wrapped,
)
from fuzzing.parsers.targets.imported import use
from graphmill.formats.circle.reading import read_file
from graphmill.formats.circle.reading.enums import OPERATORS
from graphmill.formats.circle.repacking import repack
from graphmill.formats.import_options import ImportOptions
from graphmill.formats.reading import read_source
from graphmill.ir import ModelError


def seeds() -> list[bytes]:
    from fuzzing.parsers.targets import flatbuffer_seeds

    return flatbuffer_seeds.seeds()


def mutate(seed: bytes, rng: Random) -> bytes:
    for _ in range(20 if rng.random() < 0.75 else 0):
        model = copy.deepcopy(_unpacked(seed))
        for _ in times(rng):
            _mutate_table(model, rng)
        # Many changes give a value that its field cannot hold.
        with suppress(TypeError, OverflowError):
            builder = flatbuffers.Builder(0)
            builder.Finish(model.Pack(builder), file_identifier=seed[4:8])
            return bytes(builder.Output())
    return mutate_bytes(seed, rng)


@cache
def _unpacked(content: bytes) -> Any:
    return circle.Model.ModelT.InitFromPackedBuf(content)


def _tables(table: Any) -> Iterator[Any]:
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def _mutate_table(model: Any, rng: Random) -> None:
    if model.operatorCodes and rng.random() < 0.15:
        code = rng.choice(model.operatorCodes)
        code.builtinCode = rng.choice(list(OPERATORS))
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        return
    fields = [(table, *field) for table in _tables(model) for field in vars(table).items()]
    # Lists and options say what an operator does; most other fields are flags.
    weights = [
        6 if isinstance(old, np.ndarray) or "Options" in type(table).__name__ else old is not None
        for table, _, old in fields
    ]
    [(table, name, old)] = rng.choices(fields, weights)
    if name == "data" and old is not None and old.size % 4 == 0:
        new = _mutated(old.view(np.int32), rng)
        table.data = None if new is None else new.view(np.uint8)
    else:
        setattr(table, name, _mutated(old, rng))


def _mutated(old: Any, rng: Random) -> Any:
    match old:
        case bool():
            return not old
        case int():
            return wrapped(mutate_integer(old, rng), 32)
        case float():
            return some_float(rng)
        case bytes():
            return mutate_text(old.decode(errors="replace"), rng).encode()
        case list() | np.ndarray() if len(old) and rng.random() < 0.95:
            items, at = list(old), rng.randrange(len(old))
            if isinstance(old, list) or rng.random() < 0.3:
                items[at : at + 1] = rng.choice([[], [items[at]] * 2, [rng.choice(items)]])
                return items if isinstance(old, list) else np.array(items, old.dtype)
            new = old.copy()
            new[at] = np.array(_mutated(old[at].item(), rng)).astype(old.dtype)
            return new
    return None


def prepare(folder: Path) -> None:
    """Such a file refers to no other."""


def read(content: bytes, folder: Path) -> None:
    (path := folder / "model.tflite").write_bytes(content)
    for subgraph in read_file(path).subgraphs:
        for operand in subgraph.tensors:
            assert not operand.data or operand.data.array().shape == operand.shape
    use(read_source(path, ImportOptions(nchw=len(content) % 8 == 0)), folder)
    with suppress(ModelError):  # Then the model is built, but not verified.
        repack(path)
