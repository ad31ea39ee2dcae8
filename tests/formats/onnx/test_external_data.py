"""Models whose weights lie in other files."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from round_trips import canonical, dense_model, kitchen_sink, parse, weight

from graphmill.formats.onnx import (
    data_files,
    data_files_of,
    from_proto,
    read_model,
    to_proto,
    write_model,
    writing,
)
from graphmill.ir import ModelError, Tensor
from graphmill.ir.store import graph_digest


def save(folder, model=None, location="weights.bin", **options):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    path = folder / "m.onnx"
    onnx.save(
        model or dense_model(), path, save_as_external_data=True, location=location, **options
    )
    return path


def edit(path, index=0, **entries):
    """Change what an initializer says about its place. None removes an entry."""
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer[index]
    entries = {entry.key: entry.value for entry in tensor.external_data} | entries
    del tensor.external_data[:]
    for key, value in entries.items():
        if value is not None:
            tensor.external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())


def places(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {t.name: {e.key: e.value for e in t.external_data} for t in tensors if t.external_data}


def locations(path):
    return {name: entries["location"] for name, entries in places(path).items()}


def run(path):
    feeds = {"x": np.ones((2, 32), np.float32)}
    return onnxruntime.InferenceSession(path).run(None, feeds)[0].tolist()


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ({}, ["weights.bin"]),
        ({"location": "data/weights.bin"}, ["data/weights.bin"]),
        ({"all_tensors_to_one_file": False}, ["w1", "w2"]),
        ({"size_threshold": 100}, ["weights.bin"]),
    ],
)
def test_the_layout_is_kept(tmp_path, options, files):
    source, target = save(tmp_path / "a", **options), tmp_path / "b" / "other.onnx"
    model = read_model(source)
    assert data_files(model) == data_files_of(source) == files
    assert write_model(model, target) == [*(target.parent / name for name in files), target]
    assert locations(target) == locations(source)
    assert run(target) == run(source)
    assert canonical(onnx.load(target)) == canonical(to_proto(model)) == canonical(dense_model())
    assert graph_digest(read_model(target)) == graph_digest(model)


@pytest.mark.parametrize("convert_attribute", [False, True])
def test_what_the_source_holds_inline_stays_inline(tmp_path, convert_attribute):
    source = save(tmp_path / "a", kitchen_sink(), convert_attribute=convert_attribute)
    model = read_model(source)
    data, target = write_model(model, tmp_path / "m.onnx")
    assert target.stat().st_size == pytest.approx(source.stat().st_size, abs=20)
    assert data.stat().st_size <= (tmp_path / "a/weights.bin").stat().st_size
    assert graph_digest(read_model(target)) == graph_digest(model)
    assert canonical(to_proto(read_model(target))) == canonical(kitchen_sink())


def test_shapes_come_inline_so_that_the_model_loads(tmp_path):
    source = save(tmp_path / "a", size_threshold=0, all_tensors_to_one_file=False)
    model = read_model(source)
    assert data_files_of(source) == ["bias", "shape", "w1", "w2"]
    assert data_files(model) == ["bias", "w1", "w2"]
    target = write_model(model, tmp_path / "m.onnx")[-1]
    assert run(target) == run(dense_model().SerializeToString())
    assert graph_digest(read_model(target)) == graph_digest(model)


def test_new_weights_go_to_the_main_data_file_even_if_no_old_one_is_left(tmp_path):
    model = read_model(save(tmp_path / "a"))
    for node in model.nodes()[:2]:
        old = node.inputs[1]
        node.set_input(1, model.constant(Tensor.of(old.array() * 2), f"new_{old.name}"))
        del model.initializers[old]
    assert data_files(model) == ["weights.bin"]
    target = write_model(model, tmp_path / "m.onnx")[-1]
    assert locations(target) == {"new_w1": "weights.bin", "new_w2": "weights.bin"}


def test_always_never_and_rename(tmp_path):
    expected = run(dense_model().SerializeToString())
    files = write_model(from_proto(dense_model()), tmp_path / "a.onnx", external_data="always")
    assert [path.name for path in files] == ["a.onnx_data", "a.onnx"]
    model = read_model(files[-1])
    [inline] = write_model(model, tmp_path / "b.onnx", external_data="never")
    renamed = write_model(model, tmp_path / "c.onnx", rename={"a.onnx_data": "c.data"})
    assert [path.name for path in renamed] == ["c.data", "c.onnx"]
    assert run(files[-1]) == run(inline) == run(renamed[-1]) == expected
    with pytest.raises(ModelError, match="outside the model's folder"):
        write_model(model, tmp_path / "d/d.onnx", rename={"a.onnx_data": "../d.data"})
    with pytest.raises(ModelError, match="is the name of the model's external data"):
        write_model(model, tmp_path / "d/a.onnx_data")


def test_a_model_that_is_too_large_for_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_MODEL_BYTES", 10_000)
    model = from_proto(dense_model())
    with pytest.raises(ModelError, match="allows 2 GiB; allow external data"):
        write_model(model, tmp_path / "m.onnx", external_data="never")
    assert not list(tmp_path.iterdir())
    assert [path.name for path in write_model(model, tmp_path / "m.onnx")] == [
        "m.onnx_data",
        "m.onnx",
    ]


def test_large_tensors_start_at_a_page_and_small_ones_waste_nothing(tmp_path):
    source = dense_model()
    source.graph.initializer.extend(weight(f"s{i}", 1025 + i, dtype=np.int8) for i in range(50))
    source.graph.initializer.extend([weight("odd", 257), weight("large", 1 << 18)])
    model = from_proto(source)
    data, target = write_model(model, tmp_path / "m.onnx", external_data="always")
    assert int(places(target)["odd"]["offset"]) % 4 == 0
    assert int(places(target)["large"]["offset"]) % 4096 == 0
    assert data.stat().st_size < model.header.source_bytes * 1.01


def test_a_shared_region_is_written_once(tmp_path):
    source = save(tmp_path / "a")
    edit(source, 1, offset="0")
    data, target = write_model(read_model(source), tmp_path / "m.onnx")
    assert data.stat().st_size == 32 * 64 * 4
    assert run(target) == run(source)


def test_weights_that_only_begin_alike_are_both_written(tmp_path):
    source = dense_model()
    first, second = source.graph.initializer[:2]
    second.raw_data = first.raw_data[:-4] + bytes(4)
    target = write_model(from_proto(source), tmp_path / "m.onnx", external_data="always")[-1]
    assert canonical(onnx.load(target)) == canonical(source)


def test_offset_and_length_may_be_left_out(tmp_path):
    source = save(tmp_path, all_tensors_to_one_file=False)
    edit(source, offset=None, length=None, location="./w1")
    assert canonical(to_proto(read_model(source))) == canonical(dense_model())


def test_links_as_in_a_download_cache(tmp_path):
    save(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("m.onnx", "1f"), ("weights.bin", "2e")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    model = read_model(tmp_path / "snapshot/m.onnx")
    assert canonical(to_proto(model)) == canonical(dense_model())
    for target in ("snapshot/new.onnx", "blobs/2e"):
        with pytest.raises(ModelError, match="holds the weights of the source"):
            write_model(model, tmp_path / target)


def test_a_message_needs_the_folder(tmp_path):
    message = onnx.load(save(tmp_path), load_external_data=False)
    assert canonical(to_proto(from_proto(message, tmp_path))) == canonical(dense_model())
    with pytest.raises(ModelError, match=r'"w1" lies in "weights\.bin"; give the model\'s path'):
        from_proto(message)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, '"gone.bin" is missing'),
        ({"location": "../outside.bin"}, "lies outside the model's folder"),
        ({"location": "sub/../../outside.bin"}, "lies outside the model's folder"),
        ({"location": "..\\outside.bin"}, "lies outside the model's folder"),
        ({"location": "C:outside.bin"}, "lies outside the model's folder"),
        ({"location": "{root}/outside.bin"}, "lies outside the model's folder"),
        ({"location": None}, "invalid path"),
        ({"location": "sub"}, '"sub" is not a file'),
        ({"location": "pointer"}, '"pointer" is a Git LFS pointer; run "git lfs pull"'),
        ({"offset": "9000"}, 'has 16384 bytes, but tensor "w1" ends at 17192'),
        ({"offset": "-1"}, "invalid offset"),
        ({"length": "many"}, "invalid length"),
        ({"length": "12"}, r"holds 12 bytes, but float\[32,64\] takes 8192"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    source = save(tmp_path / "a")
    (tmp_path / "outside.bin").write_bytes(bytes(20_000))
    (tmp_path / "a/sub").mkdir()
    (tmp_path / "a/pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    edit(source, **{key: text and text.format(root=tmp_path) for key, text in entries.items()})
    with pytest.raises(ModelError, match=message):
        read_model(source)


def test_a_source_is_never_overwritten(tmp_path):
    source = save(tmp_path)
    onnx.save(dense_model(), tmp_path / "inline.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for read, written in [(source, "new.onnx"), (source, "m.onnx"), ("inline.onnx",) * 2]:
        with pytest.raises(ModelError, match="holds the weights of the source"):
            write_model(read_model(tmp_path / read), tmp_path / written)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_the_earlier_files_and_nothing_else(tmp_path):
    model = read_model(save(tmp_path / "a", all_tensors_to_one_file=False))
    files = write_model(model, tmp_path / "b/m.onnx")
    before = {path: path.stat().st_ino for path in files}
    (tmp_path / "a/w2").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="cannot read weights from w2"):
        write_model(model, tmp_path / "b/m.onnx")
    assert {path: path.stat().st_ino for path in (tmp_path / "b").iterdir()} == before


def test_a_place_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot write"):
        write_model(from_proto(dense_model()), tmp_path / "file/m.onnx")


COPY = """
import re, sys
from graphmill.formats.onnx import read_model, write_model
write_model(read_model(sys.argv[1]), sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_three_gigabytes_pass_through_little_memory(tmp_path):
    rows, size = 1 << 18, 1 << 30
    nodes = " ".join(f"g{i} = Gather(w{i}, x)" for i in range(3))
    model = parse(f"g (int64 x) => (float[1024] y) {{ {nodes} y = Sum(g0, g1, g2) }}")
    with (tmp_path / "w.bin").open("wb") as file:
        for i in range(3):
            file.seek((i + 1) * size - 4096)
            file.write(np.full(1024, 10**i, np.float32).tobytes())
            tensor = helper.make_tensor(f"w{i}", TensorProto.FLOAT, [0], [])
            tensor.dims[:], tensor.data_location = [rows, 1024], TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="w.bin")
            tensor.external_data.add(key="offset", value=str(i * size))
            model.graph.initializer.append(tensor)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    target = tmp_path / "out/m.onnx"
    try:
        peak = subprocess.check_output([sys.executable, "-c", COPY, tmp_path / "m.onnx", target])
        assert int(peak) < 200_000
        [y] = onnxruntime.InferenceSession(target).run(None, {"x": np.array(rows - 1)})
        assert y.tolist() == [111] * 1024
    finally:
        (tmp_path / "out/w.bin").unlink(missing_ok=True)
