"""The store: what goes in comes out, and damage is a miss."""

import os
import shutil
import stat

import ml_dtypes
import numpy as np
import onnx
import pytest
from round_trips import dense_model, kitchen_sink

from fuzzing.snapshots import snapshot
from graphmill.formats.onnx import from_proto, read_model, to_proto, write_model
from graphmill.ir import DType, ModelError, Tensor
from graphmill.ir.store import CacheMiss, Store, graph_digest
from graphmill.ir.tensor import Span


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache" / "store")


def save(path, external=False, seed=0):
    path.parent.mkdir(exist_ok=True)
    onnx.save(dense_model(seed), path, save_as_external_data=external, location="w.bin")
    return path


def flip(path, at=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "extended": lambda path: path.write_bytes(path.read_bytes() + b"x"),
    "altered": flip,
}


def test_the_folder_is_made_late_and_is_private(store):
    assert not store.has_graph("0" * 64) and not store.has_graph("../..")
    store.put_tensor(DType.FLOAT, [1], [bytes(4)])
    assert not store.folder.exists()
    store.put_graph(from_proto(dense_model()))
    assert stat.S_IMODE(store.folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("rows", [0, 2, 300])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_tensor_from_pieces(store, rows, dtype):
    values = np.arange(rows * 6).reshape(6, rows).astype(dtype).T
    pieces = [values[:1].tobytes(), values[1:1], memoryview(values[1:2].tobytes()), values[2:]]
    tensor = store.put_tensor(DType.of(dtype), values.shape, iter(pieces))
    assert tensor.key() == Tensor.of(values).key()
    assert tensor.array().tobytes() == values.tobytes()
    assert isinstance(tensor.payload.place, Span) == (rows == 300)


def test_pieces_may_share_one_buffer(store):
    def pieces(buffer):
        for index in range(20):
            buffer[:] = bytes([index]) * 100
            yield buffer

    tensor = store.put_tensor(DType.UINT8, [20, 100], pieces(bytearray(100)))
    assert tensor.array()[:, 0].tolist() == list(range(20))


def test_pieces_have_to_fit_the_shape(store):
    with pytest.raises(ValueError, match=r"8 bytes are not the payload of float\[3\]"):
        store.put_tensor(DType.FLOAT, [3], [bytes(8)])


def test_an_interrupted_tensor_leaves_no_file(store):
    def pieces():
        yield bytes(4000)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.put_tensor(DType.UINT8, [8000], pieces())
    assert not list((store.folder / "blobs").iterdir())


def test_another_process_gets_the_same_graph(store):
    model = from_proto(kitchen_sink())
    digest = store.put_graph(model)
    assert digest == graph_digest(model)
    assert snapshot(Store(store.folder).get_graph(digest)) == snapshot(model)


def test_an_entry_that_is_there_is_not_written_again(store):
    store.put_graph(from_proto(dense_model()))
    before = {path: path.stat().st_ino for path in store.folder.rglob("*")}
    Store(store.folder).put_graph(from_proto(dense_model()))
    assert {path: path.stat().st_ino for path in store.folder.rglob("*")} == before


@pytest.mark.parametrize("same_object", [False, True])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_to_any_file_is_a_miss_and_the_next_put_repairs_it(store, damage, same_object):
    model = from_proto(dense_model())
    digest = store.put_graph(model)
    files = [path for path in store.folder.rglob("*") if path.is_file()]
    assert len(files) == 6
    for path in files:
        damage(path)
        store = store if same_object else Store(store.folder)
        assert not store.has_graph(digest)
        with pytest.raises(CacheMiss):
            store.get_graph(digest)
        store.put_graph(model)
        assert store.has_graph(digest)
        assert to_proto(Store(store.folder).get_graph(digest)) == to_proto(model)


def test_an_entry_under_another_name_is_a_miss(store):
    first, second = (store.put_graph(from_proto(dense_model(seed))) for seed in (0, 1))
    graphs = store.folder / "graphs"
    shutil.copytree(graphs / first, graphs / second, dirs_exist_ok=True)
    assert store.has_graph(first) and not store.has_graph(second)


def test_a_damaged_weight_is_repaired_only_from_good_bytes(store):
    model = from_proto(dense_model())
    tensor = store.put_tensor(DType.UINT8, [2000], [bytes(2000)])
    model.constant(tensor)
    flip(tensor.payload.place.path)
    with pytest.raises(CacheMiss):
        store.put_graph(model)
    store.put_tensor(DType.UINT8, [2000], [bytes(2000)])
    assert store.has_graph(store.put_graph(model))


@pytest.mark.parametrize("external", [False, True])
def test_weights_stay_in_a_source_that_may_move(tmp_path, store, external):
    source = save(tmp_path / "a/m.onnx", external)
    model = read_model(source)
    index, digest = store.put_import(model, source), store.put_graph(model)
    written = [path.read_bytes() for path in write_model(model, tmp_path / "kept/m.onnx")]
    assert not (store.folder / "blobs").exists()

    moved = shutil.copytree(source.parent, tmp_path / "b") / "m.onnx"
    moved = moved.rename(moved.with_name("renamed.onnx"))
    shutil.rmtree(source.parent)
    assert not store.has_graph(digest)
    store = Store(store.folder)
    assert not store.has_graph(digest)
    assert store.use_import(index, moved) and store.has_graph(digest)
    files = write_model(store.get_graph(digest), tmp_path / "loaded/m.onnx")
    assert [path.read_bytes() for path in files] == written
    assert store.put_import(read_model(moved), moved) == index


def test_a_source_that_was_seen_is_not_read_again(tmp_path, store, monkeypatch):
    source = save(tmp_path / "m.onnx")
    model = read_model(source)
    index, digest = store.put_import(model, source), store.put_graph(model)
    read, original = [], Span.map
    monkeypatch.setattr(Span, "map", lambda s, *range: read.append(s.path) or original(s, *range))
    store = Store(store.folder)
    assert store.use_import(index, source)
    assert store.put_graph(store.get_graph(digest)) == digest and store.has_graph(digest)
    assert source not in read and len(read) == len(set(read))


def test_a_source_with_other_weights_is_a_miss(tmp_path, store):
    source = save(tmp_path / "m.onnx")
    os.utime(source, (1, 1))
    model = read_model(source)
    index, digest = store.put_import(model, source), store.put_graph(model)
    loaded = store.get_graph(digest)
    save(source, seed=1)
    assert not store.has_graph(digest) and not store.use_import(index, source)
    assert not store.has_graph(store.put_graph(loaded))
    assert not store.use_import(index, tmp_path / "gone.onnx")


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_index_is_a_miss(tmp_path, store, damage):
    source = save(tmp_path / "m.onnx")
    index = store.put_import(read_model(source), source)
    damage(store.folder / "imports" / f"{index}.json")
    assert not store.use_import(index, source)
    assert store.put_import(read_model(source), source) == index
    assert store.use_import(index, source)


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot write to the cache"):
        Store(tmp_path / "file/store").put_graph(from_proto(dense_model()))
