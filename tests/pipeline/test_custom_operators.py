"""Models with custom operators whose library is not at hand, or not allowed."""

import re

import pytest
from custom_operators import custom_model, save_custom_zoo

import graphmill
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan


def test_nothing_is_assumed_of_them():
    """Equal calls may differ, a constant's is not computed, and their shapes are unknown."""
    model = custom_model(
        """i = Identity(x)
        a = mine.Relu<alpha = 0.5, text = "é">(i)
        b = mine.Relu<alpha = 0.5, text = "é">(i)
        c = mine.Identity(w)
        shape = Shape(a)
        d = Reshape(b, shape)
        y = MatMul(d, c)"""
    )
    result, report = graphmill.optimize_model(model)
    operators = [(node.domain, node.op_type) for node in result.graph.node]
    assert operators == [(node.domain, node.op_type) for node in model.graph.node[1:]]
    assert result.graph.node[0].attribute == model.graph.node[1].attribute
    assert report.status == "unverified"
    assert re.search(r"mine::\w+; give its library with --custom-ops-library", report.reason)


@pytest.mark.parametrize(
    ("library", "fault"),
    [
        ("gone.so", "gone.so does not exist"),
        ("text.so", "text.so does not load as a library of custom operators"),
        ("s3://bucket/ops.so", "has to be a local file"),
    ],
)
def test_a_library_that_is_none(tmp_path, monkeypatch, library, fault):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.so").write_text("words")
    with pytest.raises(UsageError, match=fault):
        graphmill.optimize_model(custom_model(), custom_ops_library=library)


def libraries_of(folder, manifest, given):
    save_custom_zoo(folder)
    for name in ("a.so", "b.so"):
        (folder / name).touch()
    (folder / "zoo.yaml").write_text(manifest)
    options = Options(custom_ops_library=[folder / name for name in given])
    plan = make_plan(folder / "zoo.yaml", folder / "out", options)
    return {job.name: [path.name for path in job.libraries] for job in plan.jobs}


@pytest.mark.parametrize("given", [[], ["b.so"]])
@pytest.mark.parametrize(
    "manifest",
    [
        "models: [m.onnx]\ndefaults: {custom_ops_library: a.so}",
        "models:\n- {source: m.onnx, custom_ops_library: [a.so]}",
        "models:\n- {source: m.onnx, variants: {fp16: {custom_ops_library: a.so}}}",
    ],
)
def test_a_manifest_alone_loads_no_library(tmp_path, manifest, given):
    with pytest.raises(UsageError, match=r"zoo\.yaml:2: .* add --custom-ops-library .*/a\.so"):
        libraries_of(tmp_path, manifest, given)


def test_a_manifest_chooses_among_the_libraries_of_the_command(tmp_path):
    manifest = """models:
    - {source: m.onnx, output: all.onnx}
    - {source: m.onnx, output: one.onnx, custom_ops_library: ./b.so}
    - {source: m.onnx, output: none.onnx, custom_ops_library: []}"""
    assert libraries_of(tmp_path, manifest, ["a.so", "b.so"]) == {
        "all.onnx": ["a.so", "b.so"],
        "one.onnx": ["b.so"],
        "none.onnx": [],
    }
