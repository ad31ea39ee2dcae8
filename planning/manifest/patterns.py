"""The models that a path, a folder or a glob names."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphmill.planning.errors import UsageError
from graphmill.planning.manifest.document import BACKSLASH_ADVICE, Node, quoted, suggestion
from graphmill.planning.names import composed, typed_path
from graphmill.planning.remote.catalogue import Catalogue, fixed_folder, list_remote
from graphmill.planning.remote.store import RemoteError
from graphmill.planning.remote.urls import is_url
from graphmill.planning.sources import MODEL_FILE, file_id, find_models, fits, is_model_name

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Match:
    models: Mapping[str, Path | str]
    """Paths or URLs, by their paths below the part of the pattern that has no wildcard."""
    prefix: str = ""
    """That part, if it lies below the manifest's folder. Outputs keep it by default."""
    scan: tuple[Path, tuple[str, ...]] | None = None
    """The local folder that was searched, and the rest of the pattern."""


def locate(text: str, root: Path) -> Path:
    return root / _as_on_disk(text, root)


def _as_on_disk(text: str, root: Path) -> Path:
    """A manifest may come from Windows or macOS. What exists as it is written comes first."""
    if os.path.lexists(root / typed_path(text)):
        return typed_path(text)
    path = Path()
    for part in typed_path(text.replace("\\", "/")).parts:
        if not part.isascii() or "%" in part:
            alike = (p.name for p in (root / path).glob("*") if composed(p.name) == composed(part))
            part = part if os.path.lexists(root / path / part) else min(alike, default=part)
        path /= part
    return path


def find_match(node: Node, root: Path, destination: Path, catalogue: Catalogue) -> Match:
    """Raises UsageError if there is no model."""
    text = node.text("a source")
    if is_url(text):
        return _remote_match(node, text, catalogue)
    fixed, rest = _split(_as_on_disk(text, root), root)
    path, kept = root / fixed, Path(os.path.normpath(fixed))
    if kept.anchor or kept.parts[:1] == ("..",):
        kept = Path()
    if not os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises.
        if rest or not os.path.lexists(path):
            raise node.error(f"{quoted(str(path))} does not exist{_hint(path, text)}")
        if path.suffix.lower() in (".yaml", ".yml"):
            raise node.error(f"{quoted(text)} is no model; a manifest cannot include another")
        return Match({path.name: path}, kept.parent.as_posix())
    models = sorted(_expand(path, rest, destination))
    if not models:
        raise node.error(f"{quoted(text)} matches no {MODEL_FILE} in {path}")
    below = {model.relative_to(path).as_posix(): model for model in models}
    return Match(below, kept.as_posix(), (path, rest))


def _remote_match(node: Node, pattern: str, catalogue: Catalogue) -> Match:
    try:
        models, folder = list_remote(pattern, catalogue), fixed_folder(pattern)
    except UsageError as error:
        raise node.error(str(error)) from None
    except RemoteError as error:
        raise node.error(f"cannot list {error.filename}: {error.strerror}") from None
    if not models:
        raise node.error(f"{quoted(pattern)} matches no {MODEL_FILE}")
    # Most repositories call their model `model.onnx`, so its output keeps the repository's name.
    prefix = f"{folder.root.partition('@')[0]}/{folder.path}" if folder.scheme == "hf" else ""
    return Match({model.removeprefix(f"{folder}/"): model for model in models}, prefix)


def _split(written: Path, root: Path) -> tuple[Path, tuple[str, ...]]:
    """A name such as `[x].onnx` is a glob only if no file has it."""
    for place, part in enumerate(written.parts):
        before = written.parts[:place]
        if _WILDCARD.search(part) and not os.path.lexists(root.joinpath(*before, part)):
            return Path(*before), written.parts[place:]
    return written, ()


def _expand(folder: Path, pattern: Sequence[str], skip: Path) -> Iterator[Path]:
    """Enters only the folders that can match."""
    if not pattern or pattern[0] == "**":
        models = find_models(folder, skip=skip)
        yield from (path for path in models if fits(path.relative_to(folder).as_posix(), pattern))
        return
    for path in folder.iterdir():
        is_hidden = path.name.startswith(".") and not pattern[0].startswith(".")
        if is_hidden or not fits(path.name, pattern[:1]):
            continue
        if os.path.isdir(path):  # noqa: PTH112
            if file_id(path) != file_id(skip):
                yield from _expand(path, pattern[1:], skip)
        elif is_model_name(path.name) and fits(path.name, pattern):
            yield path


def _hint(path: Path, text: str) -> str:
    if re.match(r"[A-Za-z]:[/\\]", text) and os.sep == "/":
        return "; this system has no drive letters, so write it from the manifest's folder"
    if re.search(r"[\a-\r\x1b]", text):
        return f"; {BACKSLASH_ADVICE}"
    if "$" in text:
        return "; a manifest does not expand variables"
    try:
        hint = suggestion(path.name, (other.name for other in path.parent.iterdir()))
    except OSError:
        hint = ""
    return hint or "; relative paths start at the manifest's folder"
