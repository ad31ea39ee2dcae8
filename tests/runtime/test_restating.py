"""Verifying models that onnxruntime or the checker refuses where they lie."""

import os

import numpy as np
import onnx
import pytest
from builds import save_model
from odd_zoos import save_snapshot
from small_models import small_model

from graphmill.pipeline.direct import build_directly
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.runtime import skeleton
from graphmill.runtime.verification import Outcome, Settings, Subject, verify

LATIN = os.fsdecode(b"caf\xe9")


def hard_linked(folder):
    model = save_model(folder / "m.onnx", external=True)
    (folder / "again").hardlink_to(folder / "m.onnx_data")
    return model


def in_latin_folder(folder):
    save_model(folder / "plain" / "m.onnx", external=True)
    return (folder / "plain").rename(folder / LATIN) / "m.onnx"


@pytest.mark.parametrize(
    "save",
    [
        save_snapshot,
        lambda folder: save_snapshot(folder, "../common"),
        hard_linked,
        in_latin_folder,
        lambda folder: save_model(folder / "m.onnx").rename(folder / f"{LATIN}.onnx"),
    ],
)
def test_it_serves_as_source_and_as_result(tmp_path, monkeypatch, save):
    monkeypatch.setattr(skeleton, "_MIN_FILE_BYTES", 0)
    odd, plain = save(tmp_path / "odd"), save_model(tmp_path / "plain.onnx")
    assert Subject.read(odd).checker_fault is None
    for pair in ((odd, plain), (plain, odd)):
        verdict = verify(*pair, Settings())
        assert (verdict.outcome, verdict.warnings) == (Outcome.EQUAL, [])
    other = save_model(tmp_path / "other.onnx", seed=1)
    assert verify(odd, other, Settings()).outcome is Outcome.DIFFERENT


def test_links_hide_no_fault_from_the_checker(tmp_path):
    path = save_snapshot(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    path.write_bytes(model.SerializeToString())
    assert "elem type" in Subject.read(path).checker_fault


@pytest.mark.parametrize("name", ["start", "inner", "final"])
def test_a_tensor_whose_name_is_not_utf8(tmp_path, name):
    model = small_model("inner = Relu(x) y = Neg(inner)")
    model.graph.input[0].name = model.graph.node[0].input[0] = "start"
    model.graph.output[0].name = model.graph.node[1].output[0] = "final"
    path = tmp_path / "m.onnx"
    path.write_bytes(model.SerializeToString().replace(name.encode(), b"caf\xe9s"))
    [job] = make_plan(path, tmp_path / "out.onnx", Options()).stale
    result = build_directly(job, 1)
    assert result.status == "verified", result.reason
    assert ['"caf\\xe9s"' in line for line in result.warnings] == [True] * (name != "inner")


def test_a_sample_whose_name_is_not_utf8_can_be_named(tmp_path):
    models = [save_model(tmp_path / f"{seed}.onnx", seed=seed) for seed in range(2)]
    np.savez(sample := tmp_path / f"{LATIN}.npz", x=np.ones((1, 48, 4, 4)))
    assert verify(*models, Settings(), samples=[sample]).reason.endswith("sample caf\\xe9.npz")
