import io
import zipfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from text_models import parse

from graphmill.formats.onnx import from_proto
from graphmill.runtime.errors import SampleError
from graphmill.runtime.samples import load_samples
from graphmill.runtime.samples.calibration import spool
from graphmill.runtime.samples.loading import fit_sample

MODEL = """g (float[N,2] x, int32[N] ids, float scale) => (float[N,2] y) <float scale = {2}> {
    y = Mul(x, scale)
}"""
GOOD = {"x": np.ones((3, 2)), "ids": np.arange(3)}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.inputs").mkdir()
    return tmp_path / "m.inputs" / "0.npz"


def load(path, text=MODEL):
    return load_samples([path], from_proto(parse(text)))[0]


def test_values_that_fit_are_converted_and_defaults_may_be_left_out(path):
    np.savez(path, **GOOD)
    assert {name: a.dtype for name, a in load(path).items()} == {"x": np.float32, "ids": np.int32}


def test_equal_names_need_not_be_equal_sizes(path):
    np.savez_compressed(path, **GOOD | {"ids": np.arange(5)})
    assert load(path)["ids"].tolist() == [0, 1, 2, 3, 4]


def test_text_sequences_and_optionals(path):
    np.savez(path, t=np.array(["größe"]), s=np.ones((3, 2)))
    text = """g (string[1] t, seq(float[2]) s, optional(float[2]) o) => (string[1] y) {
        y = Identity(t)
    }"""
    sample = load(path, text)
    assert sample["t"].tolist() == ["größe"] and "o" not in sample
    assert [item.tolist() for item in sample["s"]] == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (GOOD | {"z": 1}, '"z" is not an input; the model takes "x", "ids"'),
        ({"x": GOOD["x"]}, '"ids" is missing; the model takes it as int32[N]'),
        (GOOD | {"x": np.ones((2, 3))}, '"x" has the shape [2,3], but the model takes float[N,2]'),
        (GOOD | {"x": np.ones(2)}, '"x" has the shape [2]'),
        (GOOD | {"x": np.full((1, 2), 1e300)}, '"x" holds float64 values that do not fit'),
        (GOOD | {"ids": np.array([2**40])}, '"ids" holds int64 values that do not fit'),
        (GOOD | {"ids": np.array([0.5])}, '"ids" holds float64 values that do not fit'),
        (GOOD | {"ids": np.array(["1"])}, "the model takes int32[N]"),
        (GOOD | {"ids": np.array([{}], object)}, "holds pickled objects"),
    ],
)
def test_a_wrong_sample_names_its_file_and_what_is_expected(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(SampleError, match=r"^m\.inputs/0\.npz") as caught:
        load(path)
    assert message in str(caught.value)


def test_unreadable_files(path):
    with pytest.raises(SampleError, match="cannot be read"):
        load(path)
    np.savez(path, **GOOD)
    whole = path.read_bytes()
    for content in (b"", b"text", whole[:-30], whole[:100] + b"\xff" * 20 + whole[120:]):
        path.write_bytes(content)
        with pytest.raises(SampleError, match=r"is not a valid \.npz file"):
            load(path)


class Planted:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return self.folder.mkdir, ()


def test_nothing_is_unpickled(path, tmp_path):
    np.savez(path, **GOOD | {"ids": np.array([Planted(tmp_path / "ran")])})
    with pytest.raises(SampleError, match='"ids" holds pickled objects'):
        load(path)
    assert not (tmp_path / "ran").exists()
    np.load(path, allow_pickle=True)["ids"]
    assert (tmp_path / "ran").exists()


def save_forged(path, descr, shape, data=b"", method=zipfile.ZIP_STORED, claimed=0):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("x.npy", member.getvalue() + data)
        archive.filelist[0].file_size += claimed


@pytest.mark.parametrize(
    ("takes", "forged", "message"),
    [
        ("float[N]", ("<f4", (2**40,)), "declares 4,398,046,511,104 bytes, but holds 0"),
        ("float[N]", ("<f4", (1,), bytes(8)), "declares 4 bytes, but holds 8"),
        ("float[N]", ("<f4", (2**28,), b"", zipfile.ZIP_DEFLATED, 2**30), "is not a valid"),
        ("float[N]", ("<f4", (1,), bytes(4), zipfile.ZIP_BZIP2), "not compressed as NumPy does"),
        ("float[N]", ("<f4", (0, 2**70)), "is not a valid"),
        ("float[N]", ("(,", (1,)), "is not a valid"),
        ("string[N]", ("<U0", (2**40,)), "is not a valid"),
        ("string[N]", ("<U1", (1,), b"\xff" * 4), "values that do not fit"),
        ("string[N]", ("<U1", (1,), b"\0\xd8\0\0"), "values that do not fit"),
        ("seq(float[N])", ("<f4", (2**40, 0)), "all of them empty"),
    ],
)
def test_what_a_file_declares_is_not_believed(path, takes, forged, message):
    save_forged(path, *forged)
    with pytest.raises(SampleError, match=message):
        load(path, f"g ({takes} x) => ({takes} y) {{ y = Identity(x) }}")


def test_a_file_that_unpacks_to_more_than_the_free_memory(path, monkeypatch):
    np.savez_compressed(path, **GOOD | {"x": np.zeros((2**16, 2))})
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**20))
    with pytest.raises(SampleError, match="more than the free memory"):
        load(path)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (GOOD | {"x": [[1, 2], [3]]}, '"x" is no array: its rows differ in length'),
        (GOOD | {"ids": [1, None]}, '"ids" holds object values that do not fit'),
        (GOOD["x"], "should map the names of inputs to arrays"),
    ],
)
def test_wrong_samples_from_python(sample, message):
    with pytest.raises(SampleError, match=message):
        fit_sample(sample, from_proto(parse(MODEL)), "sample 1")


def test_calibration_data_from_python_must_name_its_inputs(tmp_path):
    with pytest.raises(SampleError, match="calibration sample 2 should map the names"):
        list(spool([GOOD, GOOD["x"]], tmp_path))
