import json
import sys

import numpy as np
import pytest
from builds import save_model
from circle_files import Op, Subgraph, T, model_file, operator_file

from graphmill import Options, optimize
from graphmill.cli.diff import diff
from graphmill.cli.inspect import inspect
from graphmill.formats.circle.registry import default_registry
from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.pool import Pool
from graphmill.planning.errors import UsageError
from graphmill.planning.plan import make_plan
from graphmill.runtime.verification import Outcome, Settings, verify


def addition(shape=(1, 5, 6, 3), addend=(1, 2, 3), **details):
    return operator_file("ADD", [T(shape), np.float32(addend)], [T(shape)], {}, **details)


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def jobs(source, destination, **options):
    return sorted(make_plan(source, destination, Options(**options)).stale, key=lambda j: j.name)


def build(tmp_path, content, **options):
    [job] = jobs(save(tmp_path / "m.tflite", content), tmp_path / "m.onnx", **options)
    return build_directly(job, 1)


def test_both_formats_are_built_beside_onnx_files(tmp_path):
    save(tmp_path / "zoo" / "a.tflite", addition())
    save(tmp_path / "zoo" / "b.circle", addition(circle=True))
    save_model(tmp_path / "zoo" / "c.onnx")
    results = [build_directly(job, 1) for job in jobs(tmp_path / "zoo", tmp_path / "out")]
    assert [result.status for result in results] == ["verified"] * 3
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.onnx")) == ["a", "b", "c"]
    assert not jobs(tmp_path / "zoo", tmp_path / "out")


@pytest.mark.parametrize("source", ["zoo", "zoo/zoo.yaml"])
def test_a_conversion_beside_its_namesake_is_refused_and_can_be_left_out(tmp_path, source):
    save(tmp_path / "zoo" / "a.tflite", b"")
    save_model(tmp_path / "zoo" / "a.onnx")
    (tmp_path / "zoo" / "zoo.yaml").write_text("models: [{source: '*'}]")
    with pytest.raises(UsageError, match=r"a\.onnx"):
        jobs(tmp_path / source, tmp_path / "out")
    if source == "zoo":
        [job] = jobs(tmp_path / source, tmp_path / "out", exclude="*.tflite")
        assert job.source.name == "a.onnx"


@pytest.mark.parametrize("options", [{}, {"batch": 2}])
def test_a_wrong_import_fails(tmp_path, monkeypatch, options):
    registry = default_registry()
    monkeypatch.setitem(registry.builders, "ADD", registry.lookup("SUB"))
    result = build(tmp_path, addition(), **options)
    assert result.status == "failed"
    assert "differs from LiteRT" in result.reason
    assert not (tmp_path / "m.onnx").exists()


def test_without_litert_nothing_is_verified(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    result = build(tmp_path, addition())
    assert result.status == "unverified"
    assert 'pip install ".[tflite]"' in result.reason
    for pair in ("m.tflite", "m.onnx"), ("m.onnx", "m.tflite"):
        verdict = verify(*(tmp_path / name for name in pair), Settings())
        assert verdict.outcome is Outcome.NOT_COMPARED


def test_an_operator_of_circle_alone_is_unverified(tmp_path):
    inputs = [T((2, 4)), np.ones(4, np.float32)]
    content = operator_file("RMS_NORM", inputs, [T((2, 4))], {"epsilon": 1e-5}, circle=True)
    result = build(tmp_path, content)
    assert (result.status, result.reason) == ("unverified", "LiteRT lacks Circle's RMS_NORM")


def test_a_file_that_litert_rejects_is_unverified(tmp_path):
    result = build(tmp_path, addition(version=99))
    assert result.status == "unverified"
    assert result.reason.startswith("LiteRT does not run the file")


def test_a_truncated_file_fails_with_one_line(tmp_path):
    assert build(tmp_path, addition()[:60]).reason.startswith("m.tflite is truncated")


def test_a_quantized_file_goes_through_low_precision(tmp_path):
    x, y = (T((2, 8), "int8", scale=scale, zero_point=3) for scale in (0.1, 0.2))
    content = operator_file("ADD", [x, x], [y], {})
    result = build(tmp_path, content)
    assert result.status == "verified"
    assert "lower-quantization" in [step.name for step in result.passes]
    result = build(tmp_path, content, disable=["low-precision"], verify=False)
    assert "lower-quantization" not in [step.name for step in result.passes]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activations", "weights"), [("float32", "int8"), ("int8", "int4"), ("int16", "int8")]
)
def test_other_kinds_of_quantization_are_verified(tmp_path, activations, weights):
    scale = {"int8": 0.1, "int16": 0.001}.get(activations)
    x, y = (T((2, size), activations, scale=scale) for size in (32, 4))
    data = np.random.default_rng(0).integers(-7, 8, (4, 32))
    inputs = [x, T((4, 32), weights, data=data, scale=0.01), None]
    result = build(tmp_path, operator_file("FULLY_CONNECTED", inputs, [y], {}, version=5))
    assert result.status == "verified", result.reason


def test_image_inputs_become_nchw(tmp_path):
    result = build(tmp_path, addition(), nchw=True)
    assert result.status == "verified"
    assert [port.shape for port in result.interface_after] == [(1, 3, 5, 6), (1, 5, 6, 3)]


def test_a_signature_is_chosen(tmp_path):
    a, b, c, x, y = (T((3,)) for _ in range(5))
    content = model_file(
        Subgraph([Op("ADD", [x, x], [y], {})], [x], [y]),
        Subgraph([Op("SUB", [a, b], [c], {})], [a, b], [c]),
        signatures={"double": (0, {"x": x}, {"y": y}), "less": (1, {"b": b, "a": a}, {"c": c})},
    )
    result = build(tmp_path, content, signature="less")
    assert result.status == "verified"
    assert [port.name for port in result.interface_after] == ["a", "b", "c"]
    assert any('"double"' in warning for warning in result.warnings)


def test_verify_takes_a_file_on_either_side(tmp_path):
    build(tmp_path, addition(), verify=False)
    other = save(tmp_path / "other.circle", addition(addend=(1, 2, 4), circle=True))
    assert verify(tmp_path / "m.onnx", tmp_path / "m.tflite", Settings()).outcome is Outcome.EQUAL
    assert verify(other, tmp_path / "m.onnx", Settings()).outcome is Outcome.DIFFERENT


def test_inspect_and_diff_take_a_file(tmp_path, capsys):
    source = save(tmp_path / "m.circle", addition(circle=True))
    assert inspect(source, as_json=True) == 0
    assert "Add" in json.dumps(json.loads(capsys.readouterr().out))
    diff(source, save_model(tmp_path / "m.onnx"))
    assert "Add" in capsys.readouterr().out


def test_bcq_needs_its_flag_in_every_command(tmp_path, capsys):
    weights = [np.float32([2]), np.int32([[5]]), None, np.int32([[1, 1]])]
    operands = [T((3, 1)), *weights], [T((1, 1))], {"weights_hidden_size": 3}
    source = tmp_path / "m.circle"
    save(source, operator_file("BCQ_FULLY_CONNECTED", *operands, circle=True))
    output = tmp_path / "m.onnx"
    assert "--assume-bcq" in build_directly(*jobs(source, output), 1).reason
    result = build_directly(*jobs(source, output, assume_bcq=True), 1)
    assert result.status == "unverified"
    assert "on the assumption" in result.warnings[0]
    assert inspect(source, assume_bcq=True) == 0
    capsys.readouterr()
    assert diff(source, output, as_json=True, assume_bcq=True) == 0
    assert json.loads(capsys.readouterr().out)["inputs"] == []


@pytest.mark.slow
def test_tasks_keep_imports_of_other_options_apart(tmp_path, prefect_client_environment):
    source = save(tmp_path / "m.tflite", addition())
    with Pool(prefect_client_environment) as worker:
        for nchw, shape in (False, (1, 5, 6, 3)), (True, (1, 3, 5, 6)):
            [job] = jobs(source, tmp_path / "m.onnx", nchw=nchw, cache_dir=tmp_path / "cache")
            result = worker.call("task_builds:run", job, False, timeout=300)
            assert (result.status, result.interface_after[0].shape) == ("verified", shape)


def test_no_source_is_copied_as_a_companion(tmp_path):
    save(tmp_path / "zoo" / "a.tflite", addition())
    save(tmp_path / "zoo" / "b.circle", addition(circle=True))
    (tmp_path / "zoo" / "labels.txt").write_text("cat")
    result = optimize(tmp_path / "zoo", tmp_path / "out", copy="*", direct=True, verify=False)
    assert result.copied == ["labels.txt"]
