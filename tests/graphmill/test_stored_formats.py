"""Version 1 of what users keep, as literal text. Do not edit it: a change needs a new version.

The archive, the manifest and the metadata of imported files are pinned beside their other tests.
"""

import json

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
from blake3 import blake3
from zoo_files import write
from zoo_results import built, run

import graphmill
from graphmill.formats.onnx import from_proto
from graphmill.passes import GenerateMappingFile, Manager
from graphmill.planning.conclusion import conclude
from graphmill.planning.destinations import open_destination
from graphmill.planning.plan import make_plan
from graphmill.planning.runs import last_run
from graphmill.reports.zoo import write_reports
from graphmill.testing import parse_proto

RESULT = """{"name": "a.onnx", "status": "verified", "source_digest": "5e", "output": "a.onnx",
    "nodes_before": 9, "nodes_after": 7, "bytes_before": 900, "bytes_after": 700, "max_error": 0.5,
    "interface_after": [{"role": "input", "name": "x", "type": "float", "shape": ["N", null, 3]}],
    "operators_after": {"Relu": 7}, "activations": {"peak_bytes": 64, "assumed": {"N": 1}},
    "rules": {"r": {"fired": 2, "declined": [{"reason": "why", "nodes": 1, "example": "n"}]}},
    "passes": [{"name": "p", "changed": true, "fired": {"r": 2}, "declined": {"r": {"why": 1}}}],
    "low_precision": {"precision": "int8", "sqnr": 30.0,
        "layers": [{"name": "n", "quantized": true}],
        "kernels": [{"name": "n", "kernel": "QGemm", "integer": true}]}}"""
RECORD = """{"format_version": 1, "target": "a.onnx",
    "conditions": {"code": "c0", "options": {"opset": 17}, "samples": {"0.npz": {"digest": "5a"}}},
    "source": {"digest": "5e", "stamp": [1, 2, 3, 4], "version": "etag"},
    "source_data": {"w.bin": {"digest": "da"}},
    "output": {"digest": "OUTPUT"},
    "output_data": {"a.onnx.data": {"digest": "DATA"}},
    "result": RESULT}""".replace("RESULT", RESULT)
LAST_RUN = """{"format_version": 1, "owners": {"a.onnx": "OWNER"},
    "result": {"models": [RESULT], "started": "2026-01-02T03:04:05Z", "seconds": 1.5,
        "orphans": ["old.onnx"]}}""".replace("RESULT", RESULT)
LEDGER = """{"format_version": 1,
    "outputs": {"a.onnx": {"owner": "OWNER", "source": "a.onnx", "digest": "5e"}},
    "companions": {"a.txt": {"owner": "OWNER", "source": "a.txt", "model": null,
        "original": {"digest": "WORDS"}, "copies": [{"digest": "WORDS"}]}}}"""
STATE = """{"version": 1, "time": {"inputs": {"x": 0}, "outputs": {"y": 0}},
    "pairs": [{"input": "h", "output": "h_out", "init": "zeros", "shape": [1, "batch"]}]}"""
MAPPING = """{
"version": 1,
"nodes": [
  {"source": "n", "op": "Neg", "status": "kept", "names": ["n"], "rules": []}
],
"tensors": [
  {"source": "x", "status": "kept", "names": ["x"], "rules": []},
  {"source": "y", "status": "kept", "names": ["y"], "rules": []}
]
}
"""
COLUMNS = {
    "models": {
        "string": "model status reason built_because output known_failure precision peak_assumed",
        "bool": "stale",
        "int64": "nodes_before nodes_after bytes_before bytes_after tasks_run tasks_cached "
        "peak_bytes peak_unsized warnings format_version",
        "double": "max_error seconds sqnr latency_ms",
        "timestamp[us, tz=UTC]": "run",
    },
    "passes": {
        "string": "model name",
        "bool": "cached changed",
        "int64": "position nodes_removed nodes_after fired format_version",
        "double": "seconds",
        "timestamp[us, tz=UTC]": "run",
    },
}
NEGATION = "g (float[1,2] x) => (float[1,2] y) { [n] y = Neg(x) }"


def filled(text):
    """With the digests of the files in `out`, and that of its source's relative path."""
    for word in ("OUTPUT", "DATA", "WORDS"):
        text = text.replace(word, blake3(word.encode()).hexdigest())
    return text.replace("OWNER", blake3(b"../zoo").hexdigest(8))


@pytest.fixture
def zoo(tmp_path):
    return write(tmp_path / "zoo", {"b.onnx": b"b"})


@pytest.fixture
def out(tmp_path):
    state = {
        f"records/{blake3(b'a.onnx').hexdigest(16)}.json": RECORD,
        "ledger.json": LEDGER,
        "last-run.json": LAST_RUN,
    }
    files = {f".graphmill/{name}": filled(text).encode() for name, text in state.items()}
    files |= {"a.onnx": b"OUTPUT", "a.onnx.data": b"DATA", "a.txt": b"WORDS"}
    return write(tmp_path / "out", files)


def as_stored(model):
    return model.model_dump(mode="json", exclude_unset=True)


def assert_within(stored, read):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_within(value, read[key])
    elif isinstance(stored, list):
        for pair in zip(stored, read, strict=True):
            assert_within(*pair)
    else:
        assert read == stored


def test_a_record_and_a_last_run_are_read_whole(out):
    destination = open_destination(str(out))
    assert_within(json.loads(filled(RECORD)), as_stored(destination.record("a.onnx")))
    assert_within(json.loads(LAST_RUN)["result"], as_stored(last_run(destination)))


def test_a_ledger_still_says_what_to_prune(zoo, out):
    result = conclude(make_plan(zoo, out, graphmill.Options(prune=True)), [], None)
    assert (result.pruned, result.warnings) == (["a.onnx", "a.txt"], [])
    assert [path.name for path in out.iterdir()] == [".graphmill"]


@pytest.mark.parametrize("table", COLUMNS)
def test_the_tables_keep_their_columns(tmp_path, table):
    write_reports(open_destination(str(tmp_path)), run(built()), None)
    [file] = (tmp_path / ".graphmill/tables" / table).iterdir()
    found = {field.name: str(field.type).removeprefix("large_") for field in pq.read_schema(file)}
    wanted = {name: kind for kind, names in COLUMNS[table].items() for name in names.split()}
    assert wanted.items() <= found.items()


def test_a_model_with_states_still_runs():
    model = parse_proto(
        """g (float[1,batch] x, float[1,batch] h) => (float[1,batch] y, float[1,batch] h_out) {
            h_out = Add(h, x)  y = Neg(h_out) }"""
    )
    onnx.helper.set_model_props(model, {"graphmill.state": STATE})
    runner, feed = graphmill.StatefulRunner(model), {"x": np.float32([[1, 2]])}
    assert [runner.run(feed)["y"].tolist() for _ in range(2)] == [[[-1, -2]], [[-2, -4]]]


def test_the_metadata_of_a_batch():
    model, _ = graphmill.optimize_model(parse_proto(NEGATION), batch=4)
    [text] = [entry.value for entry in model.metadata_props if entry.key == "graphmill.batch"]
    assert text == '{"version": 1, "size": 4, "inputs": {"x": 0}, "outputs": {"y": 0}}'


def test_the_mapping_file(tmp_path):
    manager = Manager()
    manager.register_pass(GenerateMappingFile, path=tmp_path / "map.json")
    manager.run_passes(from_proto(parse_proto(NEGATION)))
    assert (tmp_path / "map.json").read_text() == MAPPING
