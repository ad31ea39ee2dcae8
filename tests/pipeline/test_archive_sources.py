import json
import tempfile

import pytest
from builds import save_model
from single_pass import run_pass
from zoo_files import contents

from graphmill import Options, UsageError
from graphmill.cli.diff import diff
from graphmill.cli.inspect import inspect
from graphmill.formats.onnx import data_files_of, read_model
from graphmill.passes import StreamSerialize
from graphmill.pipeline.direct import build_directly
from graphmill.planning.plan import make_plan
from graphmill.runtime.subject import Subject
from graphmill.runtime.verification import Outcome, Settings, verify
from graphmill.testing import parse_model


def save_archive(path, **options):
    """Its ONNX file is gone, so it has to stand alone."""
    with tempfile.TemporaryDirectory(dir=path.parents[1]) as folder:
        source = save_model(path.parents[1] / folder / "m.onnx", **options)
        run_pass(StreamSerialize, read_model(source), path=path)
    return path


def jobs(source, destination, **options):
    return sorted(make_plan(source, destination, Options(**options)).stale, key=lambda j: j.name)


@pytest.mark.parametrize("source", ["zoo", "zoo/zoo.yaml"])
def test_archives_are_built_beside_onnx_files(tmp_path, source):
    for seed, name in enumerate("ab"):
        save_archive(tmp_path / "zoo" / f"{name}.gmill", seed=seed, external=True)
    save_model(tmp_path / "zoo" / "c.onnx")
    (tmp_path / "zoo" / "zoo.yaml").write_text("models: [{source: '*.gmill'}, {source: c.onnx}]")
    results = [build_directly(job, 1) for job in jobs(tmp_path / source, tmp_path / "out")]
    assert [(r.status, r.nodes_after) for r in results] == [("verified", 2)] * 3
    assert results[0].interface_before == results[2].interface_before
    # Both remember a data file of one name.
    assert data_files_of(tmp_path / "out" / "a.onnx") == ["a.onnx.data"]
    assert set(contents(tmp_path / "out")) == {
        *("a.onnx", "a.onnx.data", "b.onnx", "b.onnx.data", "c.onnx")
    }
    assert not jobs(tmp_path / source, tmp_path / "out")


def test_a_damaged_archive_fails_with_one_line(tmp_path):
    source = save_archive(tmp_path / "zoo" / "m.gmill")
    source.write_bytes(source.read_bytes()[:-1])
    [job] = jobs(source, tmp_path / "m.onnx")
    assert build_directly(job, 1).reason.startswith("m.gmill is truncated")


def test_an_output_cannot_be_an_archive(tmp_path):
    source = save_model(tmp_path / "m.onnx")
    (manifest := tmp_path / "zoo.yaml").write_text("models: [{source: m.onnx, output: m.gmill}]")
    for ends in (source, tmp_path / "m.GMILL"), (manifest, tmp_path / "out"):
        with pytest.raises(UsageError, match="stream-serialize"):
            jobs(*ends)


def test_verify_takes_an_archive_on_either_side(tmp_path):
    archive = save_archive(tmp_path / "zoo" / "m.gmill")
    same, other = (save_model(tmp_path / f"{seed}.onnx", seed=seed) for seed in (0, 1))
    assert verify(archive, same, Settings()).outcome is Outcome.EQUAL
    assert verify(other, archive, Settings()).outcome is Outcome.DIFFERENT


def test_verification_keeps_the_marks_and_removes_its_export(tmp_path):
    model = parse_model("g (float[N] x, float[N] z) => (float[N] y) { y = Add(x, z) }")
    model.header.marks["equal_dims"] = ["N"]
    run_pass(StreamSerialize, model, path=tmp_path / "m.gmill")
    subject = Subject.read(tmp_path / "m.gmill")
    assert subject.graph.header.marks["equal_dims"] == ["N"]
    assert subject.checker_fault is None
    export = subject.serialized
    del subject
    assert not export.parent.exists()


def test_inspect_and_diff(tmp_path, capsys):
    def report(command, *models):
        command(*models, as_json=True)
        return json.loads(capsys.readouterr().out)

    archive = save_archive(tmp_path / "zoo" / "m.gmill", external=True)
    described = report(inspect, archive)
    assert (described["nodes"], described["external_data"]) == (3, {})
    difference = report(diff, archive, save_model(tmp_path / "m.onnx", seed=1))
    assert [change["name"] for change in difference["weights"]] == ["w"]
    assert not difference["nodes"] + difference["inputs"] + difference["outputs"]
