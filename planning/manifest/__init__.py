"""A zoo described in YAML. Its modules load only when the source is a manifest."""

import os

VERSION = 1


def is_manifest(source: str | os.PathLike[str]) -> bool:
    return os.fspath(source).lower().endswith((".yaml", ".yml")) and not os.path.isdir(source)  # noqa: PTH112
