import json
import os
from pathlib import Path

import pytest
from small_models import save_small_model
from zoo_files import build_all, write

pytestmark = pytest.mark.usefixtures("workplace")


def models(out, field="status"):
    return {model["name"]: model[field] for model in json.loads(out)["models"]}


def test_a_dry_run_says_why_and_changes_nothing(run):
    write(Path("zoo"), {"b.onnx": b"b", "c.onnx": b"c"})
    assert run("init zoo")[:2] == (
        0,
        "Wrote zoo/zoo.yaml with 3 models. Build with: graphmill optimize zoo/zoo.yaml DEST\n",
    )
    build_all("zoo/zoo.yaml", "out", exclude=["c"])
    write(Path("zoo"), {"b.onnx": b"new"})
    os.utime("zoo/a.onnx", (0, 0))
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    status, out, _ = run("optimize zoo/zoo.yaml out --dry-run")
    assert status == 0
    assert out.splitlines()[1:] == [
        "b.onnx  the source changed",
        "c.onnx  it is new",
        "2 to build, 1 up to date",
    ]
    assert models(run("optimize zoo out --dry-run --json --only a")[1]) == {"a.onnx": "up-to-date"}
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_only_the_flags_that_are_given_override_a_manifest(run):
    Path("zoo/zoo.yaml").write_text("models: {source: a.onnx, seed: 4}")
    build_all("zoo/zoo.yaml", "out")
    assert models(run("optimize zoo/zoo.yaml out --dry-run --json")[1], "reason") == {
        "a.onnx": None
    }
    out = run("optimize zoo/zoo.yaml out --dry-run --json --seed 0")[1]
    assert models(out, "reason") == {"a.onnx": "the option seed changed"}


def test_a_misspelt_pass_stops_the_run_before_any_work(run):
    text = "models:\n- a.onnx\n- source: a.onnx\n  output: b.onnx\n  disable: conv-batchnrom\n"
    Path("zoo/zoo.yaml").write_text(text)
    status, _, err = run("optimize zoo/zoo.yaml out --direct")
    assert status == 2 and not Path("out").exists()
    assert "zoo/zoo.yaml:5: " in err and "conv-batchnorm" in err


def test_failed_takes_the_failures_and_leaves_other_changes(run):
    assert "no record of an earlier run" in run("optimize zoo out --failed")[2]
    assert "a folder or a manifest" in run("optimize zoo/a.onnx out.onnx --failed")[2]
    Path("zoo/b.onnx").touch()
    assert run("optimize zoo out --direct --no-verify --jobs 1")[0] == 1
    assert run("optimize zoo out --direct --no-verify --only a")[0] == 0

    save_small_model(Path("zoo/b.onnx"))
    save_small_model(Path("zoo/new.onnx"))
    status, out, _ = run("optimize zoo out --direct --no-verify --failed --json")
    assert (status, models(out)) == (0, {"b.onnx": "unverified"})
    status, out, _ = run("optimize zoo out --failed --json")
    assert (status, models(out)) == (0, {})
    status, out, _ = run("optimize zoo out --failed")
    assert (status, out) == (0, "No model has failed, so there is none to try again.\n")


def test_a_dry_run_names_what_would_be_pruned(run):
    write(Path("zoo"), {"b.onnx": b"b", "b.json": b"{}"})
    Path("zoo/zoo.yaml").write_text("models: [a.onnx, {source: b.onnx, copy: b.json}]")
    build_all("zoo/zoo.yaml", "out")
    assert run("optimize zoo/zoo.yaml out")[0] == 0
    Path("zoo/zoo.yaml").write_text("models: a.onnx")
    assert "its source is gone: b.onnx" in run("optimize zoo/zoo.yaml out --dry-run")[1]
    out = run("optimize zoo/zoo.yaml out --dry-run --prune")[1]
    assert out.splitlines()[:2] == ["would prune: b.json", "would prune: b.onnx"]
    assert Path("out/b.onnx").exists() and Path("out/b.json").exists()


@pytest.mark.parametrize("url", ["s3://key:SEC/RET@b/m.onnx", "https://b/m.onnx?sig=SEC"])
@pytest.mark.parametrize(
    "line",
    [
        "inspect URL",
        "verify URL zoo/a.onnx",
        "init URL",
        "cache info --cache-dir URL",
        "optimize zoo out URL",
        "optimize zoo out --opset URL",
        "optimize zoo.yaml out",
    ],
)
def test_a_url_in_the_wrong_place_is_refused_without_its_secret(run, line, url):
    Path("zoo.yaml").write_text(f"models:\n- {url}: {{opset: 17}}")
    status, out, err = run(line.replace("URL", url))
    assert (status, out, "SEC" in err) == (2, "", False)
    assert sorted(path.name for path in Path().iterdir()) == ["zoo", "zoo.yaml"]
