"""Import followed by export loses nothing."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from operator_cases import operator_cases
from round_trips import canonical, dense_model, graph_of, kitchen_sink, parse, snapshot, weight

from graphmill.formats.onnx import from_proto, read_model, to_proto, write_model
from graphmill.ir import Const, DType, Graph, Header, ModelError, Node, Port, Tensor, Type, Value
from graphmill.ir.census import all_tensors
from graphmill.ir.store import Store, graph_digest
from graphmill.ir.tensor import INLINE_BYTES, Span


def through_files(proto, folder):
    onnx.save(proto, folder / "in.onnx")
    model = read_model(folder / "in.onnx")
    assert write_model(model, folder / "out.onnx") == [folder / "out.onnx"]
    return model, onnx.load(folder / "out.onnx")


def holding(*tensors):
    model = parse("g (float x) => (float y) { y = Relu(x) }")
    model.graph.initializer.extend(tensors)
    return model


def test_every_feature_survives_in_memory():
    source = kitchen_sink()
    assert canonical(to_proto(from_proto(source))) == canonical(source)


def test_every_feature_survives_in_files(tmp_path):
    model, result = through_files(kitchen_sink(), tmp_path)
    assert canonical(result) == canonical(kitchen_sink())
    assert (tmp_path / "out.onnx").read_bytes() == to_proto(model).SerializeToString()
    assert graph_digest(read_model(tmp_path / "out.onnx")) == graph_digest(model)


def test_large_payloads_stay_in_the_file_unread(tmp_path):
    model, _ = through_files(kitchen_sink(), tmp_path)
    large = [tensor.payload for tensor in all_tensors(model) if tensor.nbytes > INLINE_BYTES]
    assert len(large) == 19
    assert all(isinstance(p.place, Span) and "digest" not in vars(p) for p in large)
    assert model.header.source_bytes == sum(tensor.nbytes for tensor in all_tensors(model))


@pytest.mark.parametrize("count", [0, 5, 4001])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [d for d in DType if d not in (DType.UNDEFINED, DType.STRING)])
def test_each_element_type_in_each_encoding(tmp_path, dtype, raw, count):
    values = np.random.default_rng(0).integers(-3 if dtype.is_signed else 1, 200, count)
    values = (values if dtype.is_integer else values / 64).astype(dtype.numpy)
    source = holding(helper.make_tensor("w", dtype, [count], values, raw=raw))
    model, result = through_files(source, tmp_path)
    [constant] = model.initializers
    assert constant.dtype is dtype
    assert constant.array().tobytes() == values.tobytes()
    assert canonical(result) == canonical(source)
    assert result.ByteSize() <= source.ByteSize() + 4
    assert graph_digest(read_model(tmp_path / "out.onnx")) == graph_digest(model)


def test_varints_are_read_and_written_in_pieces(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**22, 400_000)
    values[:3] = -1, -(2**63), 2**63 - 1
    source = holding(helper.make_tensor("w", TensorProto.INT64, values.shape, values))
    model, result = through_files(source, tmp_path)
    np.testing.assert_array_equal(next(iter(model.initializers)).array(), values)
    assert result.graph.initializer[0] == source.graph.initializer[0]


def test_raw_integers_stay_raw_beside_small_varints():
    table = numpy_helper.from_array(np.arange(1000), "table")
    source = holding(table, helper.make_tensor("axes", TensorProto.INT64, [2], [0, 1]))
    assert to_proto(from_proto(source)).graph.initializer == source.graph.initializer


def test_floats_in_several_packed_runs(tmp_path):
    values = np.arange(1000, dtype=np.float32)
    runs = [
        TensorProto(name="w", dims=[1000], data_type=TensorProto.FLOAT, float_data=values[:600]),
        TensorProto(float_data=values[600:]),
    ]
    tensor = b"".join(run.SerializeToString() for run in runs)
    # Protobuf merges messages that follow one another, so this adds an initializer to the graph.
    graph = b"\x2a" + bytes([len(tensor) & 127 | 128, len(tensor) >> 7]) + tensor
    addition = b"\x3a" + bytes([len(graph) & 127 | 128, len(graph) >> 7]) + graph
    (tmp_path / "m.onnx").write_bytes(holding().SerializeToString() + addition)
    [constant] = read_model(tmp_path / "m.onnx").initializers
    np.testing.assert_array_equal(constant.array(), values)


def test_many_strings(tmp_path):
    words = [f"w\N{SNOWMAN}{index}" for index in range(500)] + ["long" * 1000]
    source = holding(numpy_helper.from_array(np.array(words, object), "words"))
    model, result = through_files(source, tmp_path)
    assert next(iter(model.initializers)).array().tolist() == words
    assert result.graph.initializer == source.graph.initializer


def test_text_that_is_not_utf8_is_escaped():
    source = dense_model()
    source.doc_string = "caf?"
    damaged = source.SerializeToString().replace(b"caf?", b"caf\xe9")
    assert to_proto(from_proto(onnx.ModelProto.FromString(damaged))).doc_string == r"caf\xe9"


LISTED = """g (float[1] b, float[1] x, float[1] a) => (float[1] y)
    <float[1] a = {1}, float[1] b = {2}> { y = Sum(x, a, b) }"""


def test_a_listed_initializer_is_an_input_with_a_default():
    model = graph_of(LISTED, opset=9, ir_version=4)
    assert [value.name for value in model.inputs] == ["b", "x", "a"]
    assert model.inputs[0].default.array().tolist() == [2]
    assert not model.initializers and not any(isinstance(v, Const) for v in model.values())


def test_before_ir_version_4_it_is_a_constant_and_is_listed_again():
    source = parse(LISTED, opset=8, ir_version=3)
    source.graph.input[0].doc_string = "the bias"
    model = from_proto(source)
    assert [value.name for value in model.inputs] == ["x"]
    assert [type(value) for value in model.initializers] == [Const, Const]
    assert canonical(to_proto(model)) == canonical(source)

    model.nodes()[0].set_input(1, model.constant(Tensor.of([3], DType.FLOAT), "new"))
    del model.initializers[next(iter(model.initializers))]
    result = to_proto(model)
    assert [info.name for info in result.graph.input] == ["b", "x", "new"]
    onnx.checker.check_model(result)


def test_a_constant_node_stays_and_knows_where_it_came_from():
    model = graph_of("g () => (int64[2] y) { [n] y = Constant<value_ints = [3, 4]>() }")
    [node] = model.nodes()
    assert isinstance(node.output, Const) and node.output.ints() == (3, 4)
    assert node.sources == ("n",)


def test_unsorted_nodes_are_sorted_by_captures_too():
    model = graph_of("""g (bool c, float x) => (float y) {
        y = If(c) <then_branch = t () => (float r) { r = Neg(b) },
                   else_branch = e () => (float r) { r = Abs(x) }>
        b = Relu(a)
        a = Exp(x)
    }""")
    assert [node.op for node in model.nodes()] == ["Exp", "Relu", "If"]
    onnx.checker.check_model(to_proto(model))


def test_a_long_chain_in_reverse_needs_no_recursion():
    lines = [f"v{index + 1} = Neg(v{index})" for index in reversed(range(3000))]
    model = graph_of(f"g (float v0) => (float v3000) {{ {' '.join(lines)} }}")
    assert to_proto(model).graph.node[0].input == ["v0"]


def test_an_attribute_without_a_type_goes_by_its_field():
    source = parse("g (float x) => (float y) { y = LeakyRelu<alpha = 0.5>(x) }")
    source.graph.node[0].attribute[0].ClearField("type")
    assert from_proto(source).nodes()[0].attrs.float("alpha") == 0.5


def test_inferred_types_are_not_exported():
    model = from_proto(dense_model())
    assert model.nodes()[0].output.shape[1] == 64
    assert not to_proto(model).graph.value_info
    assert from_proto(dense_model(), infer=False).nodes()[0].output.shape is None


def test_a_port_without_a_declaration_gets_the_inferred_type():
    model = from_proto(dense_model())
    model.set_outputs([Port(model.nodes()[0].output)])
    result = to_proto(model)
    assert result.graph.output[0] == helper.make_tensor_value_info("a", DType.FLOAT, [None, 64])
    assert graph_digest(from_proto(result), names=False) == graph_digest(model, names=False)


def test_a_graph_that_was_built_in_memory():
    model = Graph(Header({"": 18}), "g")
    x = Value(model, "x", Type(DType.FLOAT, (2,)))
    model.set_inputs([Port(x)])
    model.insert(node := Node(model, "Relu", [x], outputs=["y"]))
    node.output.type = x.type
    model.set_outputs([Port(node.output)])
    onnx.checker.check_model(to_proto(model), full_check=True)


def test_names_are_changed_only_if_they_mislead():
    model = from_proto(dense_model())
    model.nodes()[1].output.name = "a"
    result = to_proto(model)
    assert [node.output[0] for node in result.graph.node] == ["a", "a_2", "c", "y"]
    onnx.checker.check_model(result)


def test_stray_value_info_never_describes_a_new_value():
    source = dense_model()
    source.graph.value_info.append(helper.make_tensor_value_info("gone", DType.INT8, [9]))
    model = from_proto(source)
    model.nodes()[0].output.name = "gone"
    assert not to_proto(model).graph.value_info


def test_a_constant_that_a_pass_adds_to_a_function_becomes_a_node():
    model = from_proto(kitchen_sink())
    body = next(iter(model.header.functions.values())).body
    body.nodes()[-1].set_input(1, body.constant(Tensor.of(2, DType.FLOAT), "two"))
    first = to_proto(model).functions[0].node[0]
    assert (first.op_type, list(first.output)) == ("Constant", ["two"])


def test_an_operator_of_a_domain_that_is_not_imported():
    model = from_proto(kitchen_sink())
    del model.header.opsets["acme"]
    with pytest.raises(ModelError, match=r'acme::Mystery, but the model does not import .* "acme"'):
        to_proto(model)


def test_the_source_message_is_not_changed_or_needed_afterwards():
    source = holding(weight("w", 600))
    before = source.SerializeToString()
    model = from_proto(source)
    assert source.SerializeToString() == before
    source.Clear()
    assert canonical(to_proto(model)) == canonical(onnx.ModelProto.FromString(before))


@pytest.mark.slow
def test_all_of_onnxs_own_cases(tmp_path):
    store, sources = Store(tmp_path), [case.model for case in operator_cases()]
    assert len(sources) > 1000
    for source in sources:
        graph, result = through_files(source, tmp_path)
        assert canonical(result) == canonical(source), source.graph.name
        digest = store.put_graph(graph)
        assert snapshot(store.get_graph(digest)) == snapshot(graph), source.graph.name
        assert graph_digest(from_proto(result)) == digest, source.graph.name
