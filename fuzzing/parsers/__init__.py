"""Fuzzing the readers of files: `python -m fuzzing.parsers --help`."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The seeds are built with the tests' own makers of models.
sys.path.append(str(ROOT / "tests" / "support"))

TARGETS = {
    name: f"fuzzing.parsers.targets.{module}"
    for name, module in [
        ("onnx", "onnx_models"),
        ("circle", "flatbuffer_models"),
        ("archive", "archives"),
        ("manifest", "manifests"),
        ("samples", "samples"),
    ]
}
"""The module of each parser, which is a `harness.Target`."""
