"""Trying again after a transient error, where Prefect does not."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from graphmill.planning.remote.store import TransientError

T = TypeVar("T")

DELAYS = (1.0, 4.0, 16.0)
"""The seconds before each further try."""


class Transfer(Protocol):
    """Does a download or an upload, and repeats it after a TransientError."""

    def __call__(self, name: str, action: Callable[[], None]) -> None: ...


def transfer_directly(name: str, action: Callable[[], None]) -> None:
    retrying(action)


def retrying(action: Callable[[], T]) -> T:
    for delay in DELAYS:
        with suppress(TransientError):
            return action()
        time.sleep(delay)
    return action()
