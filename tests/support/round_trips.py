"""A model with every feature of the format, and ways to tell whether anything was lost."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzzing.snapshots import snapshot  # noqa: F401
from graphmill.formats.onnx import from_proto


def parse(text, opset=18, ir_version=9):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(header + text)


def graph_of(text, **versions):
    return from_proto(parse(text, **versions))


def weight(name, *shape, seed=0, dtype=np.float32):
    values = np.random.default_rng([seed, *name.encode()]).normal(size=shape)
    return numpy_helper.from_array(values.astype(dtype), name)


def dense_model(seed=0):
    """It runs, and has two large weights, a small one and a shape."""
    model = parse("""g (float[N,32] x) => (float[N,4,8] y) {
        a = MatMul(x, w1)
        b = MatMul(a, w2)
        c = Add(b, bias)
        y = Reshape(c, shape)
    }""")
    model.graph.initializer.extend(
        [
            weight("w1", 32, 64, seed=seed),
            weight("w2", 64, 32, seed=seed),
            weight("bias", 32),
            numpy_helper.from_array(np.array([-1, 4, 8]), "shape"),
        ]
    )
    return model


def _describe(proto, what):
    proto.doc_string = f"about {what} \N{SNOWMAN}"
    proto.metadata_props.add(key="z", value=what)
    proto.metadata_props.add(key="a", value="")
    return proto


def _sparse(name):
    indices = numpy_helper.from_array(np.arange(300) * 2, f"{name}_indices")
    return helper.make_sparse_tensor(weight(name, 300), indices, [20, 30])


def _types():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, ["N", -1, None, 0, ""])
    denoted = helper.make_tensor_type_proto(TensorProto.UINT8, [1, "H"], ["DATA_BATCH", ""])
    denoted.denotation = "IMAGE"
    nested = helper.make_optional_type_proto(helper.make_sequence_type_proto(denoted))
    nested.denotation = "OUTER"
    opaque = onnx.TypeProto(denotation="HANDLE")
    opaque.opaque_type.domain, opaque.opaque_type.name = "acme", "a:handle"
    sparse = helper.make_sparse_tensor_type_proto(TensorProto.DOUBLE, [2, 3], ["", "DATA_TIME"])
    return [
        tensor,
        denoted,
        nested,
        opaque,
        sparse,
        helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, tensor)),
        helper.make_tensor_type_proto(TensorProto.BOOL, []),
        helper.make_tensor_type_proto(TensorProto.INT4, None),
    ]


def _body(name, reads):
    nodes = [helper.make_node("Add", [reads, "inner"], ["sum"], name="add")]
    outputs = [onnx.ValueInfoProto(name="sum")]
    return _describe(helper.make_graph(nodes, name, [], outputs, [weight("inner", 512)]), name)


def _function(overload):
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.add(name="alpha", type=onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    nodes = [
        leaky,
        helper.make_node("Constant", [], ["k"], value=weight(overload, 512)),
        helper.make_node("Mul", ["b", "k"], ["c"]),
    ]
    function = helper.make_function(
        "local",
        "F",
        ["a"],
        ["c"],
        nodes,
        [helper.make_opsetid("", 18)],
        attributes=["slope"],
        attribute_protos=[helper.make_attribute("table", weight("table", 400), "a default")],
        overload=overload,
        value_info=[helper.make_tensor_value_info("b", TensorProto.FLOAT, None)],
    )
    return _describe(function, "function")


def kitchen_sink():
    unknown = helper.make_node(
        "Mystery",
        ["x", "", "sparse", "replaceable", ""],
        ["m", "", "n"],
        name="mystery",
        domain="acme",
        f=-0.0,
        i=-(2**63),
        s=b"\xff\xfe not UTF-8",
        t=_describe(weight("t", 2, 300), "t"),
        g=_body("g", "x"),
        sparse=_sparse("one"),
        tp=_types()[2],
        floats=[0.1, float("inf"), float("nan")],
        ints=[1, 2**40],
        strings=[b"", b"\x80", "\N{SNOWMAN}"],
        tensors=[weight("", 3), helper.make_tensor("s", TensorProto.STRING, [2], [b"a\xff", b""])],
        graphs=[_body("g1", "x"), _body("g2", "w")],
        sparses=[_sparse("two")],
        tps=_types(),
    )
    unknown.attribute.add(name="none", type=onnx.AttributeProto.STRINGS, doc_string="empty")
    unknown.device_configurations.add(configuration_id="two", pipeline_stage=1)
    nodes = [
        _describe(unknown, "node"),
        helper.make_node("Constant", [], ["k"], value=weight("held", 512)),
        helper.make_node("Constant", [], ["axes"], value_ints=[0]),
        helper.make_node("F", ["k"], ["f"], domain="local", overload="second", slope=0.5),
        helper.make_node(
            "If", ["in6"], ["y"], then_branch=_body("then", "f"), else_branch=_body("else", "k")
        ),
    ]
    inputs = [
        _describe(helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 512]), "x"),
        helper.make_tensor_value_info("replaceable", TensorProto.FLOAT, [512]),
        *(helper.make_value_info(f"in{i}", kind) for i, kind in enumerate(_types())),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in "yyw"]
    graph = helper.make_graph(
        nodes,
        "sink",
        inputs,
        [*outputs, _describe(helper.make_value_info("n", _types()[5]), "n")],
        [weight("replaceable", 512), _describe(weight("w", 512), "w"), weight("empty", 0, 3)],
        value_info=[
            _describe(helper.make_tensor_value_info("m", TensorProto.FLOAT, [7]), "m"),
            helper.make_tensor_value_info("y", TensorProto.FLOAT, [512]),
            helper.make_tensor_value_info("long gone", TensorProto.FLOAT, [1]),
        ],
        sparse_initializer=[_sparse("sparse")],
    )
    annotation = graph.quantization_annotation.add(tensor_name="m")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    opsets = [helper.make_opsetid(*pair) for pair in [("local", 1), ("", 18), ("acme", 3)]]
    model = helper.make_model(
        _describe(graph, "graph"),
        ir_version=11,
        opset_imports=opsets,
        functions=[_function("first"), _function("second")],
        producer_name="maker",
        producer_version="1.0",
        domain="org.example",
        model_version=7,
    )
    model.configuration.add(name="two", num_devices=2, device=["a", "b"])
    model.training_info.add(algorithm=_body("train", "w")).update_binding.add(key="w", value="sum")
    return _describe(model, "model")


def canonical(model):
    """The bytes of a model, apart from what has no meaning: how numbers are encoded, whether an
    empty field is written, and the order of initializers and of `value_info`."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    _normalize(copy)
    return copy.SerializeToString(deterministic=True)


def _normalize(proto):
    if isinstance(proto, TensorProto) and proto.data_type != TensorProto.STRING:
        raw = numpy_helper.from_array(numpy_helper.to_array(proto)).raw_data
        for field in ("float", "double", "int32", "int64", "uint64"):
            proto.ClearField(f"{field}_data")
        proto.raw_data = raw
    for field, value in proto.ListFields():
        if field.name in ("initializer", "value_info"):
            value.sort(key=lambda item: item.name)
        if field.message_type is not None:
            for item in value if field.is_repeated else [value]:
                _normalize(item)
        elif not field.is_repeated and not value and field.containing_oneof is None:
            proto.ClearField(field.name)
