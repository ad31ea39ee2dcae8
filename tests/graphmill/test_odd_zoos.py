"""One zoo with every ordinary oddity, from the command line to what an application loads."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from builds import save_model
from custom_operators import custom_model
from odd_zoos import save_snapshot

pytestmark = pytest.mark.slow


def optimize(*words):
    command = [sys.executable, "-m", "graphmill", "optimize", *words, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return {model["name"]: model for model in json.loads(done.stdout)["models"]}


def answer(path):
    x = np.random.default_rng(0).normal(size=(1, 48, 4, 4)).astype(np.float32)
    return onnxruntime.InferenceSession(str(path)).run(None, {"x": x})[0]


def traces(folder):
    """A folder's time also tells of a file that came and went. Permissions would not stop root."""
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("way", [["--direct"], []], ids=["direct", "prefect"])
def test_a_read_only_zoo_of_oddities(tmp_path, monkeypatch, way):
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
    store, out = tmp_path / "read only", tmp_path / "résultats v1.0"
    zoo = store / "zoo"
    names = ["UPPER.ONNX", "my model (final) v1.2.onnx", "v1.0/модели/模型 #1 [é] 100%.onnx"]
    for name in names:
        save_model(zoo / name, external=True)
    (zoo / "hub").symlink_to(save_snapshot(store / "models--owner--name").parent)
    (zoo / "link.onnx").symlink_to(os.path.relpath(save_model(store / "else.onnx"), zoo))
    onnx.save(custom_model(), zoo / "custom.onnx")
    before = traces(store)

    models = optimize(zoo, out, "--jobs", "1", *way)

    assert traces(store) == before
    custom = models.pop("custom.onnx")
    assert (custom["status"], custom["operators_after"]) == (
        "unverified",
        {"MatMul": 1, "mine::Scale": 1},
    )
    assert models.keys() == {*names, "hub/model.onnx", "link.onnx"}
    expected = answer(store / "else.onnx")
    store.rename(tmp_path / "away")
    for model in models.values():
        assert (model["status"], model["nodes_after"], model["warnings"]) == ("verified", 2, [])
        np.testing.assert_allclose(answer(out / model["output"]), expected, atol=1e-3)
    (tmp_path / "away").rename(store)
    assert {model["status"] for model in optimize(zoo, out, *way).values()} == {"up-to-date"}


def test_a_destination_inside_the_source_twice_in_a_row(tmp_path):
    snapshot = save_snapshot(tmp_path).parent
    for flags, status in ([], "verified"), ([], "up-to-date"), (["--force"], "verified"):
        models = optimize(snapshot, snapshot / "out", "--direct", "--prune", *flags)
        assert {name: model["status"] for name, model in models.items()} == {"model.onnx": status}
