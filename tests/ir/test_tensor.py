"""Tensors read alike from memory and from a file."""

import numpy as np
import pytest

from graphmill.ir import DType, ModelError, Tensor
from graphmill.ir import tensor as tensor_module
from graphmill.ir.tensor import Payload, Span, byte_size


def in_file(path, values, offset=4100):
    path.write_bytes(bytes(offset) + values.tobytes() + b"tail")
    return Tensor(DType.of(values.dtype), values.shape, Payload(Span(path, offset, values.nbytes)))


@pytest.mark.parametrize("dtype", [d for d in DType if d not in (DType.UNDEFINED, DType.STRING)])
def test_each_element_type(dtype):
    tensor = Tensor.of([[1, 1, 1]], dtype)
    assert (tensor.dtype, tensor.shape, tensor.nbytes) == (dtype, (1, 3), byte_size(dtype, (1, 3)))
    assert tensor.array().tolist() == [[1, 1, 1]]


def test_strings_keep_their_bytes():
    tensor = Tensor.of(np.array(["", "\N{SNOWMAN}", b"\xff\0"], object))
    assert tensor.array().tolist() == ["", "\N{SNOWMAN}", "\udcff\0"]
    assert Tensor.of(tensor.array()).key() == tensor.key()
    assert Tensor.of(["a", "bc"]).key() != Tensor.of(["ab", "c"]).key()


def test_a_span_reads_as_memory_does(tmp_path):
    values = np.arange(6000, dtype=np.float32).reshape(20, 300)
    tensor = in_file(tmp_path / "w", values)
    np.testing.assert_array_equal(tensor.array(), values)
    assert not tensor.array().flags.writeable
    assert tensor.key() == Tensor.of(values).key() != tensor.reshaped([300, 20]).key()
    assert tensor.reshaped([6000]).payload is tensor.payload


@pytest.mark.parametrize(("chunk", "pieces"), [(100, 7), (1200, 3), (10_000, 1)])
def test_rows_cover_the_tensor(tmp_path, monkeypatch, chunk, pieces):
    monkeypatch.setattr(tensor_module, "CHUNK_BYTES", chunk)
    values = np.arange(700, dtype=np.float32).reshape(7, 100)
    rows = list(in_file(tmp_path / "w", values).rows())
    assert len(rows) == pieces
    assert all(np.array_equal(values[where], piece) for where, piece in rows)
    np.testing.assert_array_equal(np.concatenate([piece for _, piece in rows]), values)


@pytest.mark.parametrize(
    ("values", "fill"),
    [([2.5] * 100, 2.5), (7, 7), ([1] * 99 + [2], None), ([0.0, -0.0], None), ([], None)],
)
def test_fill_is_bit_for_bit(values, fill):
    assert Tensor.of(values).fill() == fill


def test_a_file_that_has_gone_or_shrunk(tmp_path):
    tensor = in_file(tmp_path / "w", np.zeros(2000))
    (tmp_path / "w").write_bytes(bytes(5000))
    with pytest.raises(ModelError, match="cannot read weights from w"):
        tensor.array()
    (tmp_path / "w").unlink()
    with pytest.raises(ModelError, match="cannot read weights from w"):
        tensor.key()
