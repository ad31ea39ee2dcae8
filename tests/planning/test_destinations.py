import pytest
from zoo_files import build_all, contents, records_of, write

from graphmill.planning.destinations import open_destination
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan


@pytest.fixture
def built(tmp_path):
    zoo = write(tmp_path / "zoo", {"x/a.onnx": b"a", "x/w": b"w", "x/a.inputs/0.npz": b"0"})
    build_all(zoo, tmp_path / "out", ["w"])
    return open_destination(str(tmp_path / "out"))


def test_files_are_written_listed_and_removed(tmp_path):
    destination = open_destination(str(tmp_path / "out"))
    assert (destination.read("a/b"), destination.names("")) == (None, [])
    with destination.lock():
        destination.write("a/b", b"1")
    destination.put("a/c/d", tmp_path / "out/a/b")
    assert (destination.names("a/"), destination.names("a/c")) == (["a/b", "a/c/d"], ["a/c/d"])
    with pytest.raises(OSError):
        destination.put("a/b", tmp_path / "missing")
    assert (destination.read("a/b"), destination.names(".graphmill/staging/")) == (b"1", [])
    for name in ("a/b", "a/c/d", "a/b"):
        destination.remove(name)
    assert not (tmp_path / "out/a").exists()


def test_an_output_is_withdrawn_with_its_data_and_record(built):
    [record] = records_of(built)
    assert built.withdraw(record)
    assert (contents(built.folder), records_of(built)) == ({}, [])


@pytest.mark.parametrize("name", ["x/a.onnx", "x/w"])
def test_a_changed_output_is_not_withdrawn(built, name):
    [record] = records_of(built)
    built.write(name, b"the user's")
    assert not built.withdraw(record)
    assert set(contents(built.folder)) == {"x/a.onnx", "x/w"}


def test_a_record_reaches_no_file_outside(built, tmp_path):
    [record] = records_of(built)
    record.output_data["../../zoo/x/w"] = record.source_data["w"]
    assert not built.withdraw(record)
    assert (tmp_path / "zoo/x/w").exists()


@pytest.mark.parametrize(
    ("files", "options", "reason"),
    [
        ({}, {}, None),
        ({}, {"force": True}, "it is forced"),
        ({}, {"opset": 17}, "the option opset changed"),
        ({}, {"opset": 17, "seed": 1}, "the options opset, seed changed"),
        ({"zoo/x/a.onnx": b"b"}, {}, "the source changed"),
        ({"zoo/x/w": b"v"}, {}, "the source's data w changed"),
        ({"zoo/x/a.inputs/0.npz": b"1"}, {}, "the sample 0.npz changed"),
        ({"zoo/x/a.inputs/1.npz": b"1"}, {}, "the samples changed"),
        ({"out/x/w": b""}, {}, "the output's data changed"),
    ],
)
def test_the_reason_for_a_build_names_the_change(files, options, reason, built, tmp_path):
    write(tmp_path, files)
    plan = make_plan(str(tmp_path / "zoo"), built.location, Options(**options))
    assert plan.reasons.get("x/a.onnx") == reason
