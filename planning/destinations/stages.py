"""Stages: private folders under a destination, which go even if their owner is killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from graphmill.planning.destinations.record import STATE_FOLDER

INTENT = "intent.json"
"""A stage that holds this file stays until its publication is complete."""
_OWNER = "owner.lock"


def destination_lock(destination: Path) -> AbstractContextManager[object]:
    """A thread that holds the lock can take it again."""
    return _shared_lock(destination, os.getpid())


@lru_cache(maxsize=16)
def _shared_lock(destination: Path, process: int) -> AbstractContextManager[object]:
    """A lock does not survive a fork, so each process has its own."""
    from filelock import FileLock

    return FileLock(destination / STATE_FOLDER / "lock")


def stages_folder(destination: Path) -> Path:
    return destination / STATE_FOLDER / "staging"


@contextmanager
def open_stage(destination: Path) -> Iterator[Path]:
    from filelock import FileLock

    stage = stages_folder(destination) / os.urandom(8).hex()
    owner = FileLock(stage / _OWNER, thread_local=False)
    stage.parent.mkdir(parents=True, exist_ok=True)
    with destination_lock(destination):
        stage.mkdir()
        owner.acquire()
    try:
        yield stage
    finally:
        owner.release()
        if not (stage / INTENT).exists():
            shutil.rmtree(stage, ignore_errors=True)


def sweep_if_abandoned(stage: Path) -> None:
    """The caller holds the destination's lock."""
    from filelock import FileLock

    with suppress(OSError):  # Timeout is one: the stage's owner is alive.
        with FileLock(stage / _OWNER, blocking=False):
            pass
        shutil.rmtree(stage)


def write_whole(path: Path, content: BaseModel) -> None:
    """For a folder that has one writer at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft")
    draft.write_text(content.model_dump_json(), encoding="utf-8")
    draft.replace(path)
