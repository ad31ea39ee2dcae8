"""Keeping within what a Prefect server takes and gives in one request."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

PARAMETER_BYTES = 512 * 1024
"""The server's default limit on the parameters of a run or a deployment."""


def read_all(read: Callable[..., list[T]], **filters: object) -> list[T]:
    """A reply holds 200 rows, or whatever the server is set to, and no sign that there are more."""
    rows: list[T] = []
    while page := read(offset=len(rows), **filters):
        rows += page
    return rows


def fits(parameters: dict[str, Any]) -> bool:
    return _size(parameters) <= PARAMETER_BYTES


def abridged(parameters: dict[str, Any]) -> dict[str, Any]:
    """For a run that gets its parameters from us, so that the server's are only for show."""
    shown = dict(parameters)
    while not fits(shown):
        shown[max(shown, key=lambda name: _size(shown[name]))] = "<too large to show>"
    return shown


def _size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))
