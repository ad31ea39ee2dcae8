"""The manifest that `graphmill init` writes."""

import json
import re
from itertools import chain, count
from pathlib import Path

from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.entries import output_name
from graphmill.planning.errors import UsageError
from graphmill.planning.manifest import VERSION
from graphmill.planning.manifest.outputs import clash_key
from graphmill.planning.names import as_text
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
    names = sorted(map(as_text, _sources(folder)))
    outputs = _other_outputs(names)
    sources = _summarize(names) if len(names) > _MOST_LISTED and not outputs else names
    models = "".join(
        f"  - source: {_scalar(source)}\n"
        + (f"    output: {_scalar(outputs[source])}\n" if source in outputs else "")
        for source in sources or ["**/*.onnx"]
    )
    data = _TEXT.format(version=VERSION, models=models).encode()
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


def _other_outputs(names: list[str]) -> dict[str, str]:
    """Of models that would share an output, such as `a.onnx` and `a.tflite`, all but one."""
    usual = {clash_key(output_name(name)) for name in names}
    taken, outputs = set(), {}
    for name in sorted(names, key=lambda name: not name.endswith(".onnx")):
        if clash_key(output := output_name(name)) in taken:
            numbered = (f"{output.removesuffix('.onnx')}.{n}.onnx" for n in count(2))
            choices = chain([] if name.lower().endswith(".onnx") else [f"{name}.onnx"], numbered)
            output = outputs[name] = next(c for c in choices if clash_key(c) not in usual)
            usual.add(clash_key(output))
        taken.add(clash_key(output))
    return outputs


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
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
