"""Finding the models of a zoo, and their samples."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from graphmill.planning.errors import UsageError
from graphmill.planning.names import composed
from graphmill.planning.options import Options

FileId = tuple[int, int]

ARCHIVE_SUFFIX = ".gmill"
CIRCLE_SUFFIXES = (".tflite", ".circle")
MODEL_SUFFIXES = (".onnx", ARCHIVE_SUFFIX, *CIRCLE_SUFFIXES)
"""Those that `formats.reading` has a reader for."""
MODEL_FILE = f"{', '.join(MODEL_SUFFIXES[:-1])} or {MODEL_SUFFIXES[-1]} file"
"""What messages call a source."""


def file_id(path: Path) -> FileId | None:
    """Equal for all the names of one file or folder; None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def require_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")


def is_model_name(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES) and not name.startswith(".")


def fits(name: str, pattern: Sequence[str]) -> bool:
    """Whether the pattern names this path or a folder above it. Only `**` crosses `/`."""
    parts = PurePosixPath(composed(name)).parts
    taken = {0}
    for glob in map(composed, pattern):
        if glob == "**":
            taken = set(range(min(taken), len(parts) + 1))
        else:
            taken = {n + 1 for n in taken if n < len(parts) and fnmatchcase(parts[n], glob)}
        if not taken:
            return False
    return True


def find_models(zoo: Path, *, skip: Path) -> Iterator[Path]:
    """Follows links, and enters neither hidden folders nor `skip`."""
    pending = [(zoo, {file_id(zoo), file_id(skip)})]
    while pending:
        folder, closed = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise UsageError(f"cannot read the folder {folder}: {error.strerror}") from None
        for entry in entries:
            path = folder / entry.name
            if entry.name.startswith("."):
                continue
            if os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises.
                if (identity := file_id(path)) not in closed:
                    pending.append((path, closed | {identity}))
            # A dangling link is a model that fails, not one to pass over in silence.
            elif is_model_name(entry.name):
                yield path


def find_samples(model: Path) -> tuple[Path, ...]:
    return find_local_samples(".inputs", model, "", None)


def find_local_samples(
    suffix: str, model: Path, name: str, folder: Path | None
) -> tuple[Path, ...]:
    """A given folder may hold the samples, or a folder of them for each model."""
    if folder is None:
        return samples_in(model.with_name(model.stem + suffix))
    folder = folder.absolute()
    return samples_in((folder / name).with_suffix(suffix)) or samples_in(folder)


def require_libraries(options: Options) -> None:
    for library in options.custom_ops_library:
        try:
            require_file(library)
        except UsageError as error:
            raise UsageError(f"the library of custom operators {error}") from None


def require_samples(options: Options) -> None:
    for kind, folder in (("sample", options.samples), ("calibration sample", options.calibration)):
        if not isinstance(folder, Path):  # A URL is checked when it is listed.
            continue
        if not folder.is_dir():
            raise UsageError(f"the {kind}s should be in {folder}, which is no folder")
        if not _has_samples(folder):
            raise UsageError(f"there is no .npz file in {folder}; save each {kind} as one")


def samples_in(folder: Path) -> tuple[Path, ...]:
    if file_id(folder) is None:
        return ()
    return tuple(sorted(path for path in folder.glob("*") if is_sample_name(path.name)))


def is_sample_name(name: str) -> bool:
    return name.lower().endswith(".npz") and not name.startswith(".")


def _has_samples(top: Path) -> bool:
    """In it, or in a folder below it, which may be a link."""
    pending, seen = [top], set()
    while pending:
        folder = pending.pop()
        if (identity := file_id(folder)) not in seen:
            seen.add(identity)
            if samples_in(folder):
                return True
            pending += folder.glob("*/")
    return False
