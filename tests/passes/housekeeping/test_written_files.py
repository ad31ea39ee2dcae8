import shutil
from xml.etree import ElementTree

import pytest
from single_pass import run_pass

from graphmill.formats.onnx import read_model
from graphmill.ir.tables import graph_digest
from graphmill.passes import PassRefused, Serialize, VisualizeTree
from graphmill.passes.framework.steps import parse_steps
from graphmill.testing import parse_model

TEXT = "g (float[N,32] x) => (float[N,32] y) <float[32,32] w> { [dense] y = MatMul(x, w) }"


@pytest.mark.parametrize(("external_data", "count"), [("auto", 1), ("never", 1), ("always", 2)])
def test_save_and_load_keeps_the_hash(tmp_path, external_data, count):
    model = parse_model(TEXT)
    path = tmp_path / "new" / "{model}.onnx"
    record = run_pass(Serialize, model, path=path, external_data=external_data)
    assert not record.changed
    assert sorted(record.files) == sorted(path.parent.iterdir())
    assert len(record.files) == count
    loaded = read_model(path.parent / "model.onnx")
    assert graph_digest(loaded, names=False) == graph_digest(model, names=False)


def test_names_that_export_changes_are_reported(tmp_path):
    model = parse_model(TEXT)
    next(iter(model.initializers)).name = "x"
    assert run_pass(Serialize, model, path=tmp_path / "m.onnx").changed


@pytest.mark.parametrize("kind", [Serialize, VisualizeTree])
def test_a_path_that_cannot_be_written(tmp_path, kind):
    (tmp_path / "file").touch()
    with pytest.raises(PassRefused, match="cannot write"):
        run_pass(kind, parse_model(TEXT), path=tmp_path / "file" / "out")


def test_options_come_from_the_command_line():
    steps = parse_steps("serialize:path={model}.onnx,external_data=never,visualize-tree:path=a.svg")
    assert [step.instance().path for step in steps] == ["{model}.onnx", "a.svg"]
    assert all(step.writes_files for step in steps)


def test_dot_is_written_with_the_modifier(tmp_path):
    path = tmp_path / "m.dot"
    record = run_pass(
        VisualizeTree, parse_model(TEXT), path=path, node_modifier=lambda node: {"color": "red"}
    )
    assert (record.changed, record.files) == (False, [path])
    assert '"color"="red"' in path.read_text()


@pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")
def test_svg_shows_a_name_as_it_is(tmp_path):
    model = parse_model(TEXT)
    model.nodes()[0].name = name = '<b>"x" \\N &amp; {y}</b>\\'
    run_pass(VisualizeTree, model, path=tmp_path / "m.svg")
    assert list(ElementTree.parse(tmp_path / "m.svg").getroot().itertext()).count(name) == 1


def test_svg_without_graphviz_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PassRefused, match="install Graphviz"):
        run_pass(VisualizeTree, parse_model(TEXT), path=tmp_path / "m.svg")
    assert not list(tmp_path.iterdir())
