import pytest
from small_models import save_small_model

from graphmill.cli import main


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    save_small_model(tmp_path / "zoo/a.onnx")


@pytest.fixture
def run(capfd):
    def run(line):
        status = main(line.split())
        return status, *capfd.readouterr()

    return run
