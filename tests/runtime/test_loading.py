import numpy as np
import pytest
from text_models import parse

from graphmill.formats.onnx import from_proto
from graphmill.runtime.errors import SampleError
from graphmill.runtime.samples import load_samples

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
