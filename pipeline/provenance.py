"""What an output says of its own origin. It holds no path and no time, so builds repeat exactly."""

import json
import re
from collections.abc import Mapping, Sequence

from blake3 import blake3

from graphmill.ir import Graph
from graphmill.passes import find_pass
from graphmill.passes.framework.steps import without_pass
from graphmill.passes.housekeeping.mapping import GenerateMappingFile
from graphmill.pipeline.source import Source
from graphmill.planning.fingerprints import fingerprint
from graphmill.planning.job import Job
from graphmill.planning.options import IMPORT_OPTIONS, PRECISION_OPTIONS, Options

_KEYS = ("graphmill.source", "graphmill.source_data", "graphmill.calibration", "graphmill.options")
_SHAPING = {
    *("passes", "enable", "disable", "opset"),
    *("input_shape", "dim", "batch", "inputs", "outputs", "keep"),
    *IMPORT_OPTIONS,
    *PRECISION_OPTIONS,
} - {"calibration"}
_LONGEST_VALUE = 200
_PATH_OPTION = re.compile(r"\bpath\s*=")


def provenance(job: Job, source: Source) -> dict[str, str]:
    files = {name: file.digest for name, file in sorted(source.files.items())}
    values = (
        _digest([files.pop(source.path.name)]),
        _digest(list(files.values())),
        _digest([fingerprint(path).digest for path in job.calibration]),
        _json(_shaping(job.options)),
    )
    return {key: value for key, value in zip(_KEYS, values, strict=True) if value}


def stamp(model: Graph, entries: Mapping[str, str]) -> None:
    """Replaces the stamp of an earlier run, and keeps all other metadata."""
    own = {key: value for key, value in model.header.metadata.items() if key not in _KEYS}
    model.header.metadata = {**own, **entries}


def _shaping(options: Options) -> dict[str, object]:
    """Those that differ from their defaults. Only with a precision do samples shape a result."""
    names = _SHAPING | ({"seed"} if options.precision else set())
    values = _without_mapping(options).model_dump(mode="json", include=names, exclude_defaults=True)
    for name, value in values.items():
        if len(text := _json(value)) > _LONGEST_VALUE or _PATH_OPTION.search(text):
            values[name] = _digest([blake3(text.encode()).hexdigest()])
    return values


def _without_mapping(options: Options) -> Options:
    """A mapping file is of the very model that is built without it."""
    passes = options.passes and without_pass(options.passes, GenerateMappingFile)
    enable = tuple(name for name in options.enable if find_pass(name) is not GenerateMappingFile)
    return options.model_copy(update={"passes": passes, "enable": enable})


def _digest(digests: Sequence[str]) -> str:
    """That of one file is what `b3sum` prints."""
    if len(digests) > 1:
        digests = [blake3("".join(digests).encode()).hexdigest()]
    return "".join(f"blake3:{digest}" for digest in digests)


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
