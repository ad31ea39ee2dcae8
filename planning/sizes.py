"""The text of `--input-shape` and `--dim`. Both functions raise ValueError."""

import re
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_NAME = re.compile(r"[^\W\d].*")


def parse_shapes(items: Iterable[str]) -> dict[str, tuple[int | str | None, ...]]:
    """None is a size that stays as dynamic as it is."""
    shapes: dict[str, tuple[int | str | None, ...]] = {}
    for item in items:
        name, _, text = item.rpartition(":")
        if not name:
            raise ValueError(f'cannot read "{item}"; write NAME:1,3,224,224')
        sizes = [size.strip() for size in text.split(",")] if text.strip() else []
        shape = tuple(None if size in ("?", "-1") else _size(size, item) for size in sizes)
        _assign(shapes, name, shape)
    return shapes


def parse_dims(items: Iterable[str]) -> dict[str, int | str]:
    dims: dict[str, int | str] = {}
    for item in items:
        name, _, text = item.rpartition("=")
        if not name.strip():
            raise ValueError(f'cannot read "{item}"; write NAME=SIZE or NAME=OTHER_NAME')
        _assign(dims, name.strip(), _size(text.strip(), item))
    return dims


def _size(text: str, item: str) -> int | str:
    if text.isdecimal() and int(text) < 1 << 63:
        return int(text)
    if not _NAME.fullmatch(text):
        raise ValueError(f'"{text}" in "{item}" is neither a size nor a name')
    return text


def _assign(given: dict[str, T], name: str, value: T) -> None:
    if given.setdefault(name, value) != value:
        raise ValueError(f'"{name}" is given two different values')
