"""Reading and running the files of examples/passes, whose README has the format."""

from __future__ import annotations

import re
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import yaml

from docgen.listing import listing
from graphmill.formats.onnx import from_proto
from graphmill.ir import Array, Graph
from graphmill.passes import Manager, PassContext
from graphmill.passes.framework.context import Record
from graphmill.passes.framework.steps import parse_steps
from graphmill.testing.text import DEFAULT_OPSET, parse_proto

FOLDER = Path(__file__).parents[1] / "examples" / "passes"
_SETTING = re.compile(r"(passes|prepare|enable|opset|samples|details):\s*(.*)")
_TEXT_FILES = (".json", ".dot")


@dataclass(frozen=True)
class Example:
    text: str
    remark: str
    passes: str
    prepare: str = ""
    enable: str = ""
    opset: int = DEFAULT_OPSET
    samples: int = 0
    details: bool = False

    @staticmethod
    def of(name: str) -> Example:
        path = FOLDER / f"{name}.onnxtxt"
        if not path.exists():
            raise SystemExit(f"{name} has no example; write examples/passes/{path.name}")
        lines = path.read_text(encoding="utf-8").splitlines()
        comments = [line[1:].strip() for line in lines if line.startswith("#")]
        given = {found[1]: found[2] for line in comments if (found := _SETTING.fullmatch(line))}
        return Example(
            text="\n".join(line for line in lines if not line.startswith("#")),
            remark=" ".join(line for line in comments if not _SETTING.fullmatch(line)),
            passes=given.get("passes", name),
            prepare=given.get("prepare", ""),
            enable=given.get("enable", ""),
            opset=int(given.get("opset", DEFAULT_OPSET)),
            samples=int(given.get("samples", 0)),
            details=given.get("details") == "true",
        )

    def proto(self) -> onnx.ModelProto:
        return parse_proto(self.text, opset=self.opset)


@dataclass(frozen=True)
class Outcome:
    before: str
    after: str
    record: Record
    files: dict[str, str]
    """What the passes wrote, by name, with the content of those that are text."""


def example_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.onnxtxt"))


def run(example: Example) -> Outcome:
    """Marks, names and provenance are listed on request, or where nothing else changes."""
    model = from_proto(example.proto())
    samples = _samples(model, example.samples)
    with TemporaryDirectory() as folder, chdir(folder):
        _apply(example.prepare, model, samples)
        before, detailed = listing(model), listing(model, details=True)
        record = _apply(example.passes, model, samples, example.enable)
        files = {
            path.name: path.read_text(encoding="utf-8") if path.suffix in _TEXT_FILES else ""
            for path in record.files
        }
        # The folder's name differs from run to run.
        report = record.model_dump_json().replace(f"{Path.cwd().as_posix()}/", "")
    record = Record.model_validate_json(report)
    after = listing(model)
    if example.details or (record.changed and after == before):
        return Outcome(detailed, listing(model, details=True), record, files)
    return Outcome(before, after, record, files)


def write_zoo(folder: Path) -> None:
    """A manifest with a model for each example, but for those that need samples or a budget."""
    entries = []
    for name in example_names():
        example = Example.of(name)
        if example.samples or name.startswith("quantize-"):
            continue
        onnx.save(example.proto(), folder / f"{name}.onnx")
        passes = ",".join(filter(None, (example.prepare, example.passes)))
        if "read-quantization" in passes:  # ONNX has no FakeQuantize.
            passes += ",lower-quantization"
        enable = {"enable": example.enable} if example.enable else {}
        entries.append({"source": f"{name}.onnx", "passes": passes, **enable})
    (folder / "zoo.yaml").write_text(yaml.safe_dump({"models": entries}), encoding="utf-8")


def _apply(passes: str, model: Graph, samples: list[dict[str, Array]], enable: str = "") -> Record:
    manager, context = Manager(), PassContext(samples=samples)
    manager.get_pass_config().enable(*filter(None, enable.split(",")))
    for step in parse_steps(passes):
        step.register(manager)
    return context.recorder.record(manager.run_passes(model, context))


def _samples(model: Graph, count: int) -> list[dict[str, Array]]:
    rng = np.random.default_rng(0)
    return [
        {x.name: rng.uniform(-1, 1, x.shape).astype(x.dtype.numpy) for x in model.inputs}
        for _ in range(count)
    ]
