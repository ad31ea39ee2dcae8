"""Finding the models of a zoo, and their samples."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options

FileId = tuple[int, int]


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
    return name.lower().endswith(".onnx") and not name.startswith(".")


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
    return samples_in(model.with_name(f"{model.stem}.inputs"))


def find_calibration(model: Path, name: str, options: Options) -> tuple[Path, ...]:
    """The folder of the options may hold the samples, or a `NAME.calibration` for each model."""
    if options.precision is None:
        return ()
    if options.calibration is None:
        return samples_in(model.with_suffix(".calibration"))
    folder = options.calibration.absolute()
    return samples_in((folder / name).with_suffix(".calibration")) or samples_in(folder)


def require_calibration(options: Options) -> None:
    if (folder := options.calibration) is None:
        return
    if not folder.is_dir():
        raise UsageError(f"the calibration samples should be in {folder}, which is no folder")
    if not any(folder.rglob("*.npz")):
        raise UsageError(f"there is no .npz file in {folder}; save each calibration sample as one")


def samples_in(folder: Path) -> tuple[Path, ...]:
    if file_id(folder) is None:
        return ()
    return tuple(sorted(path for path in folder.glob("*.npz") if path.name[0] != "."))


def is_selected(name: str, options: Options) -> bool:
    if options.only and not _matches(name, options.only):
        return False
    return not _matches(name, options.exclude)


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    """A glob names a model, with or without its suffix, or a folder above it. `*` crosses `/`."""
    path = PurePosixPath(name)
    forms = [name, str(path.with_suffix("")), *map(str, path.parents[:-1])]
    patterns = [str(PurePosixPath(glob)) for glob in globs]
    # `**/` stands for any number of folders, which may be none.
    patterns += [pattern.replace("**/", "") for pattern in patterns]
    return any(form == glob or fnmatchcase(form, glob) for form in forms for glob in patterns)
