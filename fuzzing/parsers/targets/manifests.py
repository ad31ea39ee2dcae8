"""The manifest, through a dry run's plan. Buckets and repositories are stand-ins."""

import re
from pathlib import Path
from random import Random

import yaml

from fuzzing.parsers.mutations import mutate_bytes, mutate_tree, times
from graphmill.pipeline.stages import check_all_options
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.remote import catalogue
from graphmill.planning.remote.store import RemoteFile

_FILES = ["a.onnx", "b.tflite", "vision/x/c.onnx", "vision/drafts/d.onnx", "text/[e] é.ONNX"]
_FILES += ["data/0.npz", "a.inputs/0.npz", "config.json"]
_SEEDS = [
    """version: 1
defaults: {opset: 17, jobs: 2, cache_limit: 1GB, cache_dir: cache, timeout: 60, strict: yes}
models:
  - b.tflite
  - source: vision/**/*.onnx
    exclude: vision/drafts
    dim: {batch: 1}
    input_shape: {pixels: [1, 3, null, 224]}
    copy: ["*.json"]
  - source: a.onnx
    output: nlp/bert.onnx
    rtol: 1e-3
    samples: data
    calibration: data
    variants:
      fp32: {output: "{name}.onnx", max_size: 90%, max_latency: 5ms}
      fp16:
      int8: {min_sqnr: 25, form: qdq, keep_float: [head/*], known_failure: it is new}
""",
    """x-common: &common
  verify: false
  batch: dynamic
x-passes: &passes [constant-folding, "merge-equal-nodes:skip=Cast"]
defaults:
  <<: *common
  variants: [float, int8-dynamic]
models:
  - {<<: [*common], source: [a.onnx, text], passes: *passes, output: .}
  - source: !!str ~/zoo/vision/x
    known_failure: >
      it has
      a custom operator
    disable: gelu-fusion
    avoid_ops: [Gelu]
    max_ir_version: 9
    variants: []
""",
    """---
models: [{"source": "s3://bucket/*.onnx", "samples": "s3://bucket/data", "seed": 010},
         {source: "hf://owner/repo@main/a.onnx", inputs: x, outputs: [y], keep: z},
         {source: b.tflite, signature: serve, nchw: on}]  # A comment.
...
""",
]
_WORDS = [*Options.model_fields, *_FILES, "source", "output", "variants", "models", "defaults"]
_WORDS += ["<<", "~", "~nobody", "**", "**/" * 40, "*/" * 9, "[", "[!", "[z-a]", "../", "a/" * 3000]
_WORDS += ["{name}", "int8", "true", "nan", "inf", "1e400%", "1e400GB", "0x10", "1_0", "x:1,2"]
_WORDS += ["N=1", ",", "=", "s3://", "s3://bucket", "hf://a/b", "ftp://a", "://", ".graphmill"]
_WORDS += ["\ud800", "\udc80", "out", "zoo.yaml", ".onnx", "merge-equal-nodes:", "*a" * 40]
_SYNTAX = ["&a ", "*a ", "*common", "<<: ", "? ", ": ", "- ", "\t", "\r", "---\n", "...\n", "#"]
_SYNTAX += ["[", "]", "{", "}", '"', "'", "|\n", ">9\n", "\\", '"\\U00110000"', '"\\ud800"', "\x85"]
_SYNTAX += ["!!binary ", "!!map ", "!!seq ", "!!null ", "! ", "!%ff ", "!<%c0%80> ", "\ufeff"]
_SYNTAX += ["!!python/name:builtins.print ", "%YAML 1.9\n---\n", "%TAG ! x\n---\n", "&a [*a]"]


def seeds() -> list[bytes]:
    return [text.encode() for text in _SEEDS]


def mutate(seed: bytes, rng: Random) -> bytes:
    text, way = seed.decode(), rng.random()
    if way < 0.65:
        tree = yaml.load(text, yaml.CSafeLoader)
        for _ in times(rng):
            mutate_tree(tree, rng, _WORDS)
        text = yaml.safe_dump(tree, default_flow_style=rng.choice([False, None]), sort_keys=False)
    elif way < 0.85:
        for _ in times(rng):
            token = rng.choice(list(re.finditer(r"\S+", text)))
            end = rng.choice([token.start(), token.end()])
            text = text[: token.start()] + rng.choice(_SYNTAX) + text[end:]
    elif way < 0.87:
        value = rng.choice(list(re.finditer(r"(?<=: )\w+", text)))
        anchors, growing = _growth(rng)
        text = anchors + text[: value.start()] + growing + text[value.end() :]
    content = text.encode(rng.choice(["utf-8"] * 18 + ["utf-8-sig", "utf-16"]))
    return mutate_bytes(content, rng) if way >= 0.87 else content


def _growth(rng: Random) -> tuple[str, str]:
    """Lines for the top, and a value that is deep, or huge once its aliases are written out."""
    if rng.random() < 0.4:
        (start, end), depth = rng.choice([("[", "]"), ("{a: ", "}")]), rng.choice([20, 40, 20000])
        return "", start * depth + end * rng.choice([0, depth])
    levels, width = rng.choice([(3, 9), (12, 9), (60, 2), (500, 1)])
    form = rng.choice(["[{}]", "{{<<: [{}]}}"])
    lines = ["x-0: &n0 {a: b}\n"]
    for n in range(levels):
        lines.append(f"x-{n + 1}: &n{n + 1} {form.format(', '.join([f'*n{n}'] * width))}\n")
    return "".join(lines), f"*n{levels}"


class _Store:
    """It holds the same files as the local folder."""

    def __init__(self, scheme: str, root: str) -> None:
        self._files = {name: RemoteFile(f"{scheme}://{root}/{name}", "1", 1) for name in _FILES}

    def find(self, path: str) -> RemoteFile | None:
        return self._files.get(path)

    def files(self, folder: str) -> dict[str, RemoteFile]:
        start = f"{folder}/".lstrip("/")
        return {name: file for name, file in self._files.items() if name.startswith(start)}


def prepare(folder: Path) -> None:
    for name in _FILES:
        (path := folder / "zoo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"a plan reads no model")
    catalogue.Bucket = lambda root: _Store("s3", root)
    catalogue.Repository = lambda root: _Store("hf", root)


def read(content: bytes, folder: Path) -> None:
    (path := folder / "zoo" / "zoo.yaml").write_bytes(content)
    plan = make_plan(str(path), str(folder / "out"), Options(), dry=True)
    check_all_options(plan.checks)
    for job in plan.jobs:
        assert job.target.resolve().is_relative_to(folder / "out"), "an output is elsewhere"
        job.model_dump_json()  # As Prefect passes it on.
