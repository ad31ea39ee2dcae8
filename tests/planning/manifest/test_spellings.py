"""A manifest that was typed on another system, or pasted, means what a clean one does."""

import os
import unicodedata
from pathlib import Path

import pytest
from manifests import jobs_of
from zoo_files import stale, write

from graphmill.planning.manifest.starter import write_starter

CLEAN = """\
version: 1
models:
  - source: "v/**/*.*"
    exclude: v/deep
    output: "sub/x"
    samples: ./data
    copy: words/*.json
    keep: ['logits']
    rtol: 0.001
    verify: false
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace('"', "").replace("/", "\\"),
        CLEAN.replace(' "', " \u201c").replace('"', "\u201d"),
        CLEAN.replace(' "', " \u201e").replace('"', "\u201c"),
        CLEAN.replace("['", "[\u2018").replace("']", "\u2019]"),
        CLEAN.replace("deep", "deep\xa0").replace("data", "data\u3000"),
        CLEAN.replace("version: 1", "version:"),
        CLEAN.replace("0.001", "1E-3").replace("false", "No"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("\n", "\r"),
        f"%YAML 1.2\n---\n{CLEAN}...\n---\n",
    ],
)
def test_it_gives_the_same_job(text):
    [job], [clean] = jobs_of(text).values(), jobs_of(CLEAN).values()
    assert (job.name, job.source, job.samples) == ("sub/x/c.onnx", clean.source, clean.samples)
    assert (job.options.copy, job.options.keep) == (("words/*.json",), ("logits",))
    assert (job.options.rtol, job.options.verify) == (0.001, False)


def test_a_short_suffix_in_capitals(zoo):
    write(zoo, {"ZOO.YML": b"models: a.onnx"})
    assert stale("ZOO.YML", "out") == ["a.onnx"]


def test_what_is_named_so_comes_first(zoo):
    write(zoo, {"v\\c.onnx": b"", "\u201ca\u201d": b""})
    jobs = jobs_of("models: [v\\c.onnx, '\u201ca\u201d']")
    assert [job.source.name for job in jobs.values()] == ["v\\c.onnx", "\u201ca\u201d"]


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("source", ["été/café.onnx", "été", "é*/*é.onnx", "**/café.*"])
def test_an_accent_matches_in_either_form(zoo, on_disk, typed, source):
    name = unicodedata.normalize(on_disk, "été/café.onnx")
    write(zoo, {name: b""})
    text, only = (unicodedata.normalize(typed, t) for t in (f"models: '{source}'", "*café"))
    assert jobs_of(text, only=only)[name].source == zoo / name


def test_a_starter_gives_namesakes_their_own_outputs(tmp_path):
    names = ["a.onnx", "a.ONNX", "A.onnx", "a.tflite", "a.2.onnx", os.fsdecode(b"\xe9/\xe9.onnx")]
    folder = write(tmp_path / "mixed", dict.fromkeys(names, b""))
    os.chdir(folder)
    jobs = jobs_of(write_starter(Path())[0].read_bytes())
    assert {name: job.source.relative_to(folder).as_posix() for name, job in jobs.items()} == {
        "A.onnx": "A.onnx",
        "a.2.onnx": "a.2.onnx",
        "a.3.onnx": "a.onnx",
        "a.4.onnx": "a.ONNX",
        "a.tflite.onnx": "a.tflite",
        "%E9/%E9.onnx": names[-1],
    }
