"""File names as users have them: with a `~`, very long, or with bytes that are not UTF-8."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote

from blake3 import blake3
from pydantic import BeforeValidator, PlainSerializer

MAX_NAME_BYTES = 255

_UNDECODED = re.compile("[\udc80-\udcff]")
"""Python keeps such a byte of a name as a surrogate, which neither JSON nor onnxruntime takes."""
_QUOTED = "bytes://"


def typed_path(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder, which a shell leaves alone in quotes and after `=`.

    Unlike Path.expanduser, it takes `~draft.onnx` for a file if there is no such user.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def as_text(name: str) -> str:
    """Each byte that is not UTF-8 is written as in a URL: `caf%E9.onnx`."""
    return _UNDECODED.sub(lambda byte: quote(os.fsencode(byte[0])), name)


def is_text(name: str) -> bool:
    return not _UNDECODED.search(name)


def composed(name: str) -> str:
    """Equal for names that look alike: macOS keeps `é` as two characters, and keyboards as one."""
    return unicodedata.normalize("NFC", as_text(name))


def with_ending(name: str, ending: str) -> str:
    """If both do not fit into one file name, a digest stands for the end of the name."""
    whole, room = name.encode(), MAX_NAME_BYTES - len(ending.encode())
    if len(whole) <= room:
        return name + ending
    mark = f"-{blake3(whole).hexdigest(8)}"
    return whole[: room - len(mark)].decode(errors="ignore") + mark + ending


def _to_json(path: str | Path) -> str:
    return str(path) if is_text(str(path)) else _QUOTED + quote(os.fsencode(path))


def _from_json(path: object) -> object:
    if isinstance(path, str) and path.startswith(_QUOTED):
        return unquote(path.removeprefix(_QUOTED), errors="surrogateescape")
    return path


_READ, _WRITTEN = BeforeValidator(_from_json), PlainSerializer(_to_json, when_used="json")
SourcePath = Annotated[Path, _READ, _WRITTEN]
"""Comes back from JSON as it was, whatever its bytes."""
SourcePlace = Annotated[str, _READ, _WRITTEN]
"""The same for a path or a URL as text."""
