"""The manifest that `graphmill init` writes."""

import json
import re
from pathlib import Path

from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.errors import UsageError
from graphmill.planning.manifest import VERSION
from graphmill.planning.sources import find_models

_MOST_LISTED = 100
_TEXT = """\
# Build with: graphmill optimize zoo.yaml DEST
# Paths start at this file's folder. Flags override what is set here.
version: {version}

# Any option of `graphmill optimize`, with _ for -.
defaults:
  # opset: 17
  # variants: [fp32, fp16, int8-weights]

models:
{models}
  # An entry is a file, a folder, a glob or a URL, and can have options of its own:
  # - source: text/bert.onnx
  #   output: bert.onnx
  #   rtol: 1e-3
  #   samples: data/bert
  #   variants:
  #     fp32:
  #     int8: {{calibration: data/bert-calibration, min_sqnr: 25}}
"""


def write_starter(folder: Path) -> tuple[Path, int]:
    """The new manifest, and the number of models in it. Raises UsageError."""
    path = folder / "zoo.yaml"
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(_sources(folder))
    sources = _summarize(names) if len(names) > _MOST_LISTED else names or ["**/*.onnx"]
    models = "".join(f"  - source: {_scalar(source)}\n" for source in sources)
    text = _TEXT.format(version=VERSION, models=models)
    try:
        data = text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"a model's name in {folder} is not valid Unicode; rename it") from None
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:
        raise UsageError(f"{path} exists already; edit it, or remove it first") from None
    return path, len(names)


def _sources(folder: Path) -> list[str]:
    """What lies in an earlier run's destination is no source."""
    models = [model.relative_to(folder) for model in find_models(folder, skip=folder)]
    parents = {parent for model in models for parent in model.parents[:-1]}
    destinations = {parent for parent in parents if (folder / parent / STATE_FOLDER).is_dir()}
    return [model.as_posix() for model in models if destinations.isdisjoint(model.parents)]


def _summarize(names: list[str]) -> list[str]:
    """The top folders, and a glob for the models beside them."""
    tops = {
        f"{name.partition('/')[0]}/" if "/" in name else f"*{Path(name).suffix}" for name in names
    }
    return sorted(tops)


def _scalar(source: str) -> str:
    if re.fullmatch(r"\w[\w./-]*", source):
        return source
    quoted = json.dumps(f"./{source}" if source.startswith("~") else source, ensure_ascii=False)
    return "".join(
        c if c.isprintable() or "\ud800" <= c <= "\udfff" else f"\\U{ord(c):08x}" for c in quoted
    )
