"""Samples in `.npz` files. Most changes are zipped again, so that they get past its checksums."""

import ast
import io
import zipfile
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from fuzzing.parsers.mutations import mutate_bytes, mutate_tree
from graphmill.ir import Graph
from graphmill.runtime.samples.calibration import calibration_series, stored_in
from graphmill.testing import parse_model

_WORDS = ["O", "|O", "<U0", "<U99999999", "S3", "|V0", "|V8", ">f8", ">i4", "<c8", "<M8[s]", "?"]
_WORDS += ["<f2", "<f16", "T", "(99999,99999)f4", "f4,O", "f4,i4", "descr", "shape"]
_METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def seeds() -> list[bytes]:
    arrays = {"x": np.ones((3, 2), order="F"), "ids": np.arange(3), "text": np.array(["é", ""])}
    arrays |= {"items": np.ones((2, 3), np.float32), "flag": np.array(True)}
    np.savez(plain := io.BytesIO(), **arrays)
    np.savez_compressed(small := io.BytesIO(), **arrays)
    return [plain.getvalue(), small.getvalue()]


def mutate(seed: bytes, rng: Random) -> bytes:
    if (way := rng.random()) < 0.2:
        return mutate_bytes(seed, rng)
    with zipfile.ZipFile(io.BytesIO(seed)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(list(members))
    if way < 0.45:
        members[name] = mutate_bytes(members[name], rng)
    elif way < 0.9:
        members[name] = _with_another_header(members[name], rng)
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(
                zipfile.ZipInfo(name), content, rng.choice(_METHODS[:2] * 9 + _METHODS)
            )
    return mutate_bytes(sink.getvalue(), rng) if way > 0.85 else sink.getvalue()


def _with_another_header(array: bytes, rng: Random) -> bytes:
    end = array.index(b"\n", 10) + 1
    header = ast.literal_eval(array[10:end].decode())
    header["shape"] = list(header["shape"])
    mutate_tree(header, rng, _WORDS)
    if isinstance(header.get("shape"), list):
        header["shape"] = tuple(header["shape"])
    text = f"{header!a}\n".encode()
    return array[:8] + len(text).to_bytes(2, "little") + text + array[end:]


@cache
def _model() -> Graph:
    return parse_model("""
        g (float[N,M] x, int32[K] ids, string[S] text, seq(float[L]) items, optional(bool) flag)
        => (float[N,M] y) { y = Neg(x) }""")


def prepare(folder: Path) -> None:
    """A sample refers to no other file."""


def read(content: bytes, folder: Path) -> None:
    (path := folder / "0.npz").write_bytes(content)
    calibration_series(stored_in([path]), _model())
