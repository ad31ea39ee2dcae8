import io
import json
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from blake3 import blake3
from round_trips import dense_model, kitchen_sink
from single_pass import run_pass

from fuzzing.snapshots import snapshot
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.formats.reading import read_source
from graphmill.formats.stream import archive_chunks, read_archive, schema
from graphmill.formats.stream.container import Kind, pack, read_index
from graphmill.formats.stream.tables import encode
from graphmill.ir import DType, Header, ModelError, Tensor
from graphmill.ir.tables import FORMAT, graph_digest
from graphmill.ir.tables.columns import COLUMNS
from graphmill.ir.tensor import Payload, Span
from graphmill.passes import PassRefused, StreamSerialize
from graphmill.testing import parse_model, parse_proto

BRANCHES = """g (float[N,2] x, bool c) => (float[N,2] y) <float[2] w = {1, 2}> {
    a = Add(x, w)
    b = If(c) <then_branch = t () => (float[N,2] p) { p = Relu(a) },
               else_branch = e () => (float[N,2] q) { q = Elu<alpha = 0.5>(a) }>
    y = Neg(b)
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.gmill"


def archived(model, custom_data=b""):
    return b"".join(archive_chunks(model, custom_data))


def sections_of(content):
    return read_index(io.BytesIO(content), len(content))[1]


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(ModelError, match=r"^m\.gmill [^\n]+$") as caught:
        read_source(path)
    return str(caught.value)


def sealed(sections, weights=(), version=1):
    """Right digests over any content, as a faulty writer would leave them."""
    tables = [(kind, Payload(content)) for kind, content in sections.items()]
    weights = [(Kind.WEIGHT, payload) for payload in weights]
    return b"".join(pack([(Kind.CUSTOM_DATA, Payload(b"")), *weights, *tables], version))


def with_cell(file, row, column, cell, **options):
    table = pa.ipc.open_file(file).read_all()
    rows, sink = table.to_pylist(), io.BytesIO()
    rows[row][column] = cell
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(pa.Table.from_pylist(rows, table.schema))
    return sink.getvalue()


@pytest.mark.parametrize("make", [dense_model, kitchen_sink, lambda: parse_proto(BRANCHES)])
def test_a_round_trip_through_a_pipe_keeps_the_hash(path, make):
    model = from_proto(make())
    first = model.nodes()[0]
    first.marks["keep"], first.sources, first.rules = {"why": [1]}, ("a", "b"), ("fuse",)
    ends = os.pipe()
    with os.fdopen(ends[0], "rb") as outlet, ThreadPoolExecutor(1) as thread:
        received = thread.submit(outlet.read)
        with os.fdopen(ends[1], "wb") as inlet:
            record = run_pass(StreamSerialize, model, write=inlet.write, custom_data=b"\0\xffv2")
        path.write_bytes(received.result())
    archive = read_archive(path)
    assert not record.changed
    assert archive.custom_data == b"\0\xffv2"
    assert graph_digest(archive.model) == graph_digest(model)
    assert snapshot(archive.model) == snapshot(model)
    assert archived(archive.model, archive.custom_data) == path.read_bytes()


def test_equal_weights_are_stored_once_aligned_and_stay_in_the_file(path):
    model = parse_model(
        "g (float[N,32] x) => (float[N,32] y) <float[32,32] v, float[32,32] w>"
        "{ a = MatMul(x, v) y = MatMul(a, w) }"
    )
    v, w = model.initializers
    w.tensor = v.tensor.reshaped((1, 32, 32))
    run_pass(StreamSerialize, model, path=path, custom_data="é")
    [weight] = [s for s in sections_of(path.read_bytes()) if s.kind == Kind.WEIGHT]
    assert weight.offset % 64 == 0
    archive = read_archive(path)
    places = {value.tensor.payload.place for value in archive.model.initializers}
    assert places == {Span(path, weight.offset, 4096)}
    assert archive.custom_data == "é".encode()
    with pytest.raises(PassRefused, match="weights are read from it"):
        run_pass(StreamSerialize, archive.model, path=path)


def test_the_pass_needs_one_place_that_it_can_write(tmp_path):
    model = parse_model(BRANCHES)
    for options in {}, {"path": tmp_path / "a", "write": print}:
        with pytest.raises(PassRefused, match="either"):
            run_pass(StreamSerialize, model, **options)
    with pytest.raises(PassRefused, match="not a regular file"):
        run_pass(StreamSerialize, model, path=tmp_path)


def test_the_caches_tables_are_still_those_of_version_1():
    """If not, raise TABLES_VERSION, and migrate the archives of version 1 in `decode`."""
    frozen = [
        (t, c, k.rstrip("?")) for t, kinds in schema.COLUMNS.items() for c, k in kinds.items()
    ]
    assert frozen == [(t, c, k) for t, kinds in COLUMNS.items() for c, k in kinds.items()]
    assert vars(Header()).keys() == {*schema.HEADER_FIELDS, "functions"}
    assert FORMAT == schema.TABLES_VERSION == 1
    model = from_proto(parse_proto(BRANCHES, opset=18), infer=False)
    model.header.ir_version = 9
    assert graph_digest(model) == "b49913ff0f1bf1c5106a3c58ec6635d52fcd26d073dc26973b5ed5de39d44921"


def test_the_bytes_of_version_1():
    preamble = b"GRAPHMIL" + struct.pack("<Q", 1)
    index = struct.pack("<QQQ", 1, 64, 2) + blake3(b"hi").digest() + struct.pack("<QQ", 1, 1)
    seal = blake3(preamble + index).digest() + b"GRAPHMIL"
    written = b"".join(pack([(Kind.CUSTOM_DATA, Payload(b"hi"))], 1))
    assert written == preamble + bytes(48) + b"hi" + index + seal
    assert [int(kind) for kind in Kind] == [1, 2, 3, 4, 5, 6]


def test_other_files_and_newer_versions_are_told_apart(path):
    model = from_proto(dense_model())
    content = archived(model)
    assert "upgrade graphmill" in refusal(path, content[:8] + b"\2" + content[9:])
    assert "upgrade graphmill" in refusal(path, sealed(*encode(model), version=2))
    assert "not a graphmill archive" in refusal(path, dense_model().SerializeToString())
    assert "a weight is missing" in refusal(path, sealed(encode(model)[0]))
    assert "git lfs pull" in refusal(path, b"version https://git-lfs.github.com/spec/v1")


def test_a_range_outside_the_file_is_refused(path):
    preamble = b"GRAPHMIL" + struct.pack("<Q", 1)
    index = struct.pack("<QQQ32sQQ", 1, 64, 2**63, b"", 1, 1)
    seal = blake3(preamble + index).digest() + b"GRAPHMIL"
    assert "outside the file" in refusal(path, preamble + bytes(48) + index + seal)


def test_any_truncation_or_changed_byte_gives_one_line(path):
    content, rng = archived(from_proto(dense_model()), b"custom"), random.Random(0)
    edges = [*range(80), *range(len(content) - 120, len(content))]
    for at in [*edges, *rng.sample(range(len(content)), 150)]:
        refusal(path, content[:at])
        changed = bytes([content[at] ^ rng.randrange(1, 256)])
        refusal(path, content[:at] + changed + content[at + 1 :])
    refusal(path, content + b"\0")


def body(index):
    return json.dumps({"then_branch": {"graph": index}, "else_branch": {"graph": 1}})


@pytest.mark.parametrize(
    ("table", "row", "column", "cell", "fault"),
    [
        (Kind.NODES, 0, "input_count", 2**40, "wrong number of inputs"),
        (Kind.NODES, 0, "input_count", 1, "no room"),
        (Kind.NODES, 0, "graph", -1, "in no graph"),
        (Kind.NODES, 0, "op_type", None, "is empty"),
        (Kind.NODES, 0, "marks", "[]", "wrong form"),
        (Kind.NODES, 0, "attributes", '{"a":{"int":"1"}}', "wrong form"),
        (Kind.NODES, 0, "attributes", '{"a":{"tensor":-1}}', "a constant that it does not hold"),
        (Kind.NODES, 1, "attributes", body(0), "two owners"),
        (Kind.NODES, 1, "attributes", body(1), "two owners"),
        (Kind.NODES, 1, "attributes", body(9), "a graph that it does not hold"),
        (Kind.EDGES, 0, "consumers", [-1], "a node that it does not hold"),
        (Kind.EDGES, 0, "kind", "initializer", "holds nothing"),
        (Kind.EDGES, 3, "producer", 4, "not defined there"),
        (Kind.EDGES, 3, "producer", 2, "not in the graph"),
        (Kind.NODES, 0, "attributes", '{"a":[]}', "wrong form"),
        (Kind.NODES, 0, "attributes", json.dumps({"a": {"int": 2**63}}), "wrong form"),
        (Kind.NODES, 0, "attributes", json.dumps({"a": {"string": "\ud800"}}), "wrong form"),
        (Kind.NODES, 0, "extra", '{"device_configurations":1}', "wrong form"),
        (Kind.EDGES, 0, "containers", ["map:"], "wrong type"),
        (Kind.EDGES, 0, "constant", 0, "an input is a constant"),
        (Kind.EDGES, 2, "constant", None, "holds nothing"),
        (Kind.EDGES, 3, "constant", 0, "a computed value is a constant"),
        (Kind.CONSTANTS, 0, "shape", [2] + [1] * 64, "impossible shape"),
        (Kind.EDGES, 0, "name", "", "has no name"),
        (Kind.CONSTANTS, 0, "shape", [3], "does not fill"),
        (Kind.CONSTANTS, 0, "data", bytes(8), "wrong digest"),
    ],
)
def test_rows_that_do_not_fit_together(path, table, row, column, cell, fault):
    sections, _ = encode(parse_model(BRANCHES))
    sections[table] = with_cell(sections[table], row, column, cell)
    assert fault in refusal(path, sealed(sections))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"opsets": {"": 2**31}}, "its header"),
        ({"ir_version": -1}, "its header"),
        ({"producer_name": "\ud800"}, "its header"),
        ({"marks": {"equal_dims": 1}}, '"equal_dims" has a wrong form'),
        ({"extra": {"training_info": [{"\ud800": 1}]}}, "cannot be decoded"),
        ({"extra": {"data_file": []}}, '"data_file" has a wrong form'),
        ({"extra": {"training_info": [{"no": "field"}]}}, "cannot be decoded"),
    ],
)
def test_a_header_that_could_not_be_exported(path, change, fault):
    sections, _ = encode(parse_model(BRANCHES))
    sections[Kind.HEADER] = json.dumps(json.loads(sections[Kind.HEADER]) | change).encode()
    assert fault in refusal(path, sealed(sections))


def test_a_constant_has_the_type_of_its_data(path):
    sections, _ = encode(parse_model(BRANCHES))
    sections[Kind.EDGES] = with_cell(sections[Kind.EDGES], 2, "dtype", "int64")
    path.write_bytes(sealed(sections))
    assert [str(value.type) for value in read_source(path).initializers] == ["float[2]"]


def test_a_compressed_table_is_not_unpacked(path):
    sections, _ = encode(parse_model(BRANCHES))
    sections[Kind.NODES] = with_cell(
        sections[Kind.NODES], 0, "name", "a" * 10**6, compression="zstd"
    )
    assert "not in plain batches" in refusal(path, sealed(sections))


def test_an_input_that_no_graph_lists(path):
    sections, _ = encode(parse_model(BRANCHES))
    header = json.loads(sections[Kind.HEADER])
    header["graphs"][0]["inputs"].pop()
    assert "its inputs" in refusal(
        path, sealed(sections | {Kind.HEADER: json.dumps(header).encode()})
    )


def test_a_default_of_a_function_that_is_empty(path):
    text = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 18]> F <alpha> (x) => (y) { y = Relu(x) }"""
    sections, _ = encode(parse_model(text))
    header = json.loads(sections[Kind.HEADER])
    header["functions"][0]["attributes"]["alpha"] = {}
    sections[Kind.HEADER] = json.dumps(header).encode()
    assert "cannot be decoded" in refusal(path, sealed(sections))


def test_an_output_without_a_name(path):
    sections, _ = encode(parse_model("g (float x) => (float y) { y = Neg(x) }"))
    sections[Kind.EDGES] = with_cell(sections[Kind.EDGES], 1, "name", "")
    assert "an output has no name" in refusal(path, sealed(sections))


def test_floats_are_not_written_as_varints_whatever_the_header_says(path):
    model = parse_model("g (float[300] x) => (float[300] y) <float[300] w> { y = Add(x, w) }")
    [weight] = model.initializers
    weight.tensor = Tensor.of([0] * 300, DType.FLOAT)
    model.header.extra["varints"] = {"float": 1 << 20}
    path.write_bytes(archived(model))
    assert to_proto(read_source(path)).graph.initializer[0].raw_data == bytes(1200)
