import pytest
from zoo_files import write


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    names = ("a.onnx", "b.onnx", "v/c.onnx", "v/deep/d.ONNX", "v/.old/e.onnx", "data/0.npz")
    folder = write(tmp_path / "zoo", dict.fromkeys(names, b"x"))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return folder
