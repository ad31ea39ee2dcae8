"""Opening a model's file, whatever its format."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphmill.ir import ModelError

LFS_POINTER = b"version https://git-lfs"


@contextmanager
def open_model(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    """The file and its size. Raises ModelError for what can be a model in no format."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{path.name} is not a file")
        with path.open("rb") as file:
            head = file.read(len(LFS_POINTER))
            if not head:
                raise ModelError(f"{path.name} is empty; copy or download it again")
            if head == LFS_POINTER:
                raise ModelError(
                    f'{path.name} is a Git LFS pointer, not a model; run "git lfs pull"'
                )
            file.seek(0)
            yield file, status.st_size
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.is_symlink():
            raise ModelError(
                f'{path.name} is a link to "{path.readlink()}", which is missing; '
                "restore that file or remove the link"
            ) from None
        raise ModelError(f"cannot read {path.name}: {error.strerror}") from None
