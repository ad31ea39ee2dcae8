"""The text of `--input-shape`, `--dim` and amounts of bytes. The functions raise ValueError."""

import re
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_NAME = re.compile(r"[^\W\d].*")
_BYTES = re.compile(r"(\d{1,30}(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)", re.IGNORECASE | re.ASCII)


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


def parse_bytes(text: str) -> int:
    """A unit is required, since `20` is more likely to mean gigabytes than bytes."""
    if text.strip() == "0":
        return 0
    if not (match := _BYTES.fullmatch(text.strip())):
        raise ValueError(f'cannot read "{text}"; write a size with its unit, such as 500MB or 20GB')
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return round(float(match[1]) * int((1024 if match[3] else 1000) ** power))


def _size(text: str, item: str) -> int | str:
    if text.isdecimal() and int(text) < 1 << 63:
        return int(text)
    if not _NAME.fullmatch(text):
        raise ValueError(f'"{text}" in "{item}" is neither a size nor a name')
    return text


def _assign(given: dict[str, T], name: str, value: T) -> None:
    if given.setdefault(name, value) != value:
        raise ValueError(f'"{name}" is given two different values')
