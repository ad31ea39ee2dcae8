"""The tables hold all that a pass can see, and the digest covers all that they hold."""

import json
import os
import subprocess
import sys

import onnx
import pyarrow.feather
import pytest
from round_trips import dense_model, graph_of, kitchen_sink

from fuzzing.snapshots import snapshot
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import Declared, DType, ModelError, Port, Tensor, Type, Value
from graphmill.ir.dims import symbol
from graphmill.ir.store import Store, graph_digest
from graphmill.ir.tables import to_tables


def first(model):
    return model.nodes()[0]


def reorder_initializers(model):
    model.initializers = dict.fromkeys(reversed(model.initializers))


SYMBOLIC = Type(DType.INT64, (3,), (None, -1, symbol("floordiv(H + 1, 2)") * symbol("N") - 1))
LABELS = {
    "node name": lambda m: setattr(first(m), "name", "other"),
    "node doc": lambda m: setattr(first(m), "doc", "other"),
    "node marks": lambda m: first(m).marks.update(keep={"why": [1, None, 0.5]}),
    "sources": lambda m: setattr(first(m), "sources", ("a", "b")),
    "rules": lambda m: setattr(first(m), "rules", ("fuse",)),
    "staleness": lambda m: first(m).mark_stale(),
    "value name": lambda m: setattr(first(m).output, "name", "other"),
    "value marks": lambda m: first(m).output.marks.update(scale=0.1),
    "value type": lambda m: setattr(first(m).output, "type", SYMBOLIC),
    "value info": lambda m: setattr(first(m).output, "declared", Declared(DType.FLOAT)),
    "graph metadata": lambda m: m.metadata.update(a="b"),
    "model metadata": lambda m: m.header.metadata.update(a="b"),
    "model marks": lambda m: m.header.marks.update(a=True),
    "symbols": lambda m: m.header.fresh_dim(),
    "growth": lambda m: setattr(m.header, "growth_spent", 5),
}
MEANINGS = {
    "input name": lambda m: setattr(m.inputs[0], "name", "other"),
    "output name": lambda m: setattr(m.outputs[0], "name", "other"),
    "input type": lambda m: m.set_inputs([Port(m.inputs[0], Declared(DType.FLOAT, (1, 32)))]),
    "outputs": lambda m: m.set_outputs([*m.output_ports, Port(first(m).output)]),
    "operands": lambda m: first(m).set_inputs(first(m).inputs[::-1]),
    "omitted input": lambda m: first(m).set_input(2, None),
    "omitted output": lambda m: first(m).set_outputs([first(m).output, Value(m)]),
    "attribute": lambda m: m.nodes()[-1].set_attr("allowzero", 1),
    "constant": lambda m: m.constant(Tensor.of([1.5])),
    "default": lambda m: setattr(m.inputs[0], "default", Tensor.of([[0] * 32], DType.FLOAT)),
    "opset": lambda m: m.header.opsets.update({"": 19}),
    "order of initializers": reorder_initializers,
}


@pytest.mark.parametrize("change", [*LABELS, *MEANINGS])
def test_a_change_is_stored_and_changes_the_digest(tmp_path, change):
    model, original = from_proto(dense_model()), from_proto(dense_model())
    (LABELS | MEANINGS)[change](model)
    model.forget_history()
    digest = Store(tmp_path).put_graph(model)
    assert snapshot(Store(tmp_path).get_graph(digest)) == snapshot(model)
    assert digest != graph_digest(original)
    bare = graph_digest(model, names=False)
    assert (bare == graph_digest(original, names=False)) == (change in LABELS)
    assert graph_digest(from_proto(to_proto(model), infer=False), names=False) == bare


def test_the_weights_count():
    assert len({graph_digest(from_proto(dense_model(seed)), names=False) for seed in (0, 1)}) == 2


def test_export_and_import_keep_the_bare_digest_of_an_edited_model():
    model = from_proto(kitchen_sink())
    model.constant(next(iter(model.initializers)).tensor)  # Now after the sparse initializer.
    model.nodes()[1].output.name = "m"
    assert graph_digest(model, names=False) == graph_digest(
        from_proto(to_proto(model)), names=False
    )


def test_nodes_are_not_stale_after_loading(tmp_path):
    store = Store(tmp_path)
    loaded = store.get_graph(store.put_graph(from_proto(kitchen_sink())))
    assert not any(node.is_stale for node in loaded.walk())


def test_a_graph_without_nodes_or_constants(tmp_path):
    model, store = graph_of("g (float x) => (float x) { }"), Store(tmp_path)
    assert snapshot(store.get_graph(store.put_graph(model))) == snapshot(model)


def test_a_value_that_nothing_defines_is_refused():
    model = from_proto(dense_model())
    model.remove(first(model))
    with pytest.raises(ModelError, match='value "a" is read, but nothing defines it'):
        graph_digest(model)


def test_the_files_are_plain_tables(tmp_path):
    model = from_proto(dense_model())
    model.nodes()[-1].set_attr("allowzero", 1)
    folder = tmp_path / "graphs" / Store(tmp_path).put_graph(model)
    nodes, edges, constants = (
        pyarrow.feather.read_table(folder / f"{name}.arrow").to_pylist()
        for name in ("nodes", "edges", "constants")
    )
    assert [node["op_type"] for node in nodes] == ["MatMul", "MatMul", "Add", "Reshape"]
    assert json.loads(nodes[3]["attributes"]) == {"allowzero": {"int": 1}}
    by_name = {edge["name"]: edge for edge in edges}
    a = by_name["a"]
    assert (a["producer"], a["consumers"], a["consumer_slots"]) == (0, [1], [0])
    assert (a["dtype"], a["shape"]) == ("float", [str(model.inputs[0].shape[0]), "64"])
    assert by_name["shape"]["elements"] == ["-1", "4", "8"]
    assert len(constants[by_name["bias"]["constant"]]["data"]) == 128
    assert constants[by_name["w1"]["constant"]]["data"] is None
    assert json.loads((folder / "header.json").read_text())["format"] == 1


@pytest.mark.parametrize("table", ["nodes", "edges", "constants"])
def test_the_buffers_are_valid_arrow(table):
    to_tables(from_proto(kitchen_sink())).arrow(table).validate(full=True)


DIGEST = """
import sys
from graphmill.formats.onnx import read_model
from graphmill.ir import DType
from graphmill.ir.store import Store, graph_digest
Store("store").put_tensor(DType.UINT8, [2000], [bytes(2000)])
print(graph_digest(read_model("m.onnx")), "pyarrow" in sys.modules)
"""


def test_another_process_has_the_same_digest_and_needs_no_pyarrow(tmp_path):
    onnx.save(kitchen_sink(), tmp_path / "m.onnx")
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, "-c", DIGEST], cwd=tmp_path, env=environment)
    assert output.decode().split() == [graph_digest(from_proto(kitchen_sink())), "False"]
