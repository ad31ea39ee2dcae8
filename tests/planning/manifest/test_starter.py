import re

import pytest
from manifests import jobs_of
from zoo_files import build_all, stale, write

from graphmill.planning.errors import UsageError
from graphmill.planning.manifest import starter
from graphmill.planning.manifest.starter import write_starter


@pytest.mark.parametrize("most_listed", [100, 2])
def test_it_names_what_the_folder_holds(zoo, monkeypatch, most_listed):
    monkeypatch.setattr(starter, "_MOST_LISTED", most_listed)
    odd = ("[x](y).onnx", "*.onnx", "a: #b.onnx", "~/😀\n.onnx", "null/\u2028.onnx", "{x}.ONNX")
    write(zoo, dict.fromkeys(odd, b""))
    expected = sorted(stale(zoo, zoo / "out"))
    build_all(zoo, zoo / "out")
    path, count = write_starter(zoo)
    if most_listed == 2:
        (zoo / "*.onnx").unlink()
        expected.remove("*.onnx")
    assert count == 10
    assert sorted(stale(path, zoo.parent / "new")) == [n.replace("ONNX", "onnx") for n in expected]


def test_its_examples_work_once_they_are_switched_on(zoo):
    text = write_starter(zoo)[0].read_text()
    write(zoo, {"text/bert.onnx": b"", "data/bert/0.npz": b"", "data/bert-calibration/0.npz": b""})
    jobs = jobs_of(re.sub(r"(?m)^  # (?!An entry)", "  ", text))
    assert jobs["bert.int8.onnx"].options.min_sqnr == 25
    assert jobs["a.fp16.onnx"].options.opset == 17


def test_a_new_folder_takes_the_models_that_come_later(tmp_path):
    path, count = write_starter(tmp_path / "new")
    write(path.parent, {"x/m.onnx": b""})
    assert (count, stale(path, tmp_path / "out")) == (0, ["x/m.onnx"])


def test_it_overwrites_nothing(zoo):
    write(zoo, {"zoo.yaml": b"mine"})
    with pytest.raises(UsageError, match="exists already"):
        write_starter(zoo)
    assert (zoo / "zoo.yaml").read_bytes() == b"mine"
