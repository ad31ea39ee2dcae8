import json

import pytest
from small_models import save_small_model

from graphmill.cli.app import run


@pytest.mark.slow
def test_marks_show_in_the_summary_and_the_json(tmp_path, capsys):
    for name in ("broken", "gone"):
        save_small_model(tmp_path / f"{name}.onnx", "y = Relu(x)")
    manifest = tmp_path / "zoo.yaml"
    manifest.write_text("models: [broken.onnx, gone.onnx]")
    command = ["optimize", str(manifest), str(tmp_path / "out"), "--direct", "--no-verify"]
    assert run([*command, "--jobs", "1"]) == 0
    capsys.readouterr()

    (tmp_path / "broken.onnx").write_bytes(b"")
    manifest.write_text("models: [{source: broken.onnx, known_failure: '[b]old'}]")
    assert run(command) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "known failure, stale" in printed
    assert "orphaned: gone.onnx;" in printed
    assert "download it again ([b]old)" in printed
    assert "1 known failure in" in printed

    manifest.write_text("models: [broken.onnx]")
    assert run([*command, "--json", "--prune"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["pruned"], result["models"][0]["stale"]) == (["gone.onnx"], True)
