import re
import runpy
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "examples/demo.py"


def test_without_a_network_the_demo_goes_on_with_its_local_models(tmp_path, monkeypatch, capsys):
    settings = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path))
    monkeypatch.setenv("GRAPHMILL_DIRECT", "1")
    assert runpy.run_path(str(DEMO))["demo"]() == 0
    out = capsys.readouterr().out
    assert "Cannot fetch" in out
    assert "2 verified" in out
    counts = re.findall(r"^\w+\.onnx +(\d+) → (\d+)", out, re.MULTILINE)
    assert [int(after) < int(before) for before, after in counts] == [True, True]
