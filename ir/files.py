"""Writing files so that no reader ever sees a part of one."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

Bytes: TypeAlias = bytes | bytearray | memoryview


@contextmanager
def staged(folder: Path, chunks: Iterable[Bytes]) -> Iterator[Path]:
    """Write a hidden file in a folder. It is deleted unless the caller renames it."""
    temporary = folder / f".{secrets.token_hex(8)}.tmp"
    try:
        with temporary.open("xb") as file:
            file.writelines(chunks)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def mark_used(entry: Path) -> None:
    """A full cache loses the entries with the oldest modification times first."""
    with suppress(OSError):
        os.utime(entry)
