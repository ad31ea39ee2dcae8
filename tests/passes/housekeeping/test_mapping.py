import json

import numpy as np
import onnx
import onnxruntime
import pytest
from single_pass import run_pass

from graphmill import optimize_model
from graphmill.formats.onnx import to_proto
from graphmill.passes import GenerateMappingFile, InitNodeInfo, Manager, PassRefused, find_pass
from graphmill.passes.framework.steps import parse_steps, without_pass
from graphmill.testing import parse_model, parse_proto

BLOCK = """g (float[1,3,8,8] x) => (float[1,2,6,6] y)
    <float[2,3,3,3] w, float[2] scale, float[2] shift, float[2] mean, float[2] var = {1, 4}> {
    [conv] c = Conv(x, w)  [norm] n = BatchNormalization(c, scale, shift, mean, var)
    [copy] i = Identity(n)  [unused] u = Neg(i)  [relu] y = Relu(i)
}"""
TWINS = """g (float[2,3] x) => (float[3,2] y, float[3,2] z)
    <float[3] a = {1, 2, 3}, float[3] b = {1, 2, 3}> {
    [same] p = Pow(a, x)  [same] q = Pow(b, x)  t = Transpose(p)  s = Sin(t)  r = Transpose(s)
    k = Neg(a)  m = Mul(r, k)  v = Max(m, q)  y = Transpose(v)  z = Transpose(v)
}"""
BRANCHES = """g (float[2] x) => (float[2] y) <bool yes = {1}> {
    [choice] y = If(yes) <
        then_branch = a () => (float[2] r) { [first] t = Sin(x)  r = Cos(t) },
        else_branch = b () => (float[2] r) { [first] t = Exp(x)  r = Abs(t) }>
}"""
LAYERS = """g (float[4,64] x) => (float[4,64] y) <float[64,64] w> {
    e = Abs(x)  [product] p = MatMul(e, w)  y = Tanh(p)
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "map.json"


def read(path):
    """The fates of nodes and of tensors, by their scope and name."""
    content = json.loads(path.read_text())
    assert content["version"] == 1
    return [
        {
            "/".join([*e.get("scope", ()), e["source"]]): (e["status"], e["names"], e["rules"])
            for e in content[kind]
        }
        for kind in ("nodes", "tensors")
    ]


def manage(model, passes):
    manager = Manager()
    for step in parse_steps(passes):
        step.register(manager)
    manager.run_passes(model)
    return model


def build(text, path, passes="common-optimizations", **options):
    passes += f",generate-mapping-file:path={path}"
    proto, result = optimize_model(parse_proto(text), passes=passes, **options)
    assert result.disabled_rules == []
    return proto


def all_values(proto):
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    [x] = proto.graph.input
    shape = [dim.dim_value for dim in x.type.tensor_type.shape.dim]
    feed = {x.name: np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    names = [name for node in proto.graph.node for name in node.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return values | feed | dict(zip(names, session.run(names, feed), strict=True))


def test_conv_and_batchnorm_map_to_one_node(path):
    result = build(BLOCK, path)
    nodes, tensors = read(path)
    fused = ("changed", [result.graph.node[0].name], ["conv-batchnorm"])
    assert nodes["conv"] == nodes["norm"] == fused
    assert nodes["copy"] == ("removed", [], ["eliminate-identity"])
    assert nodes["unused"] == ("removed", [], ["eliminate-dead-code"])
    assert nodes["relu"] == ("kept", ["relu"], [])
    assert tensors["i"] == ("kept", ["n"], ["eliminate-identity", "conv-batchnorm"])
    assert "w" in result.graph.node[0].input
    assert tensors["w"] == tensors["c"] == ("removed", [], ["conv-batchnorm"])


@pytest.mark.parametrize("text", [BLOCK, TWINS, BRANCHES])
def test_the_manager_writes_the_same_file_and_the_model_is_as_without_it(text, path):
    build(text, path, verify=False)
    written = path.read_bytes()
    path.unlink()
    mapped = manage(parse_model(text), f"common-optimizations,generate-mapping-file:path={path}")
    assert path.read_bytes() == written
    plain = manage(parse_model(text), "common-optimizations")
    assert to_proto(mapped) == to_proto(plain)
    assert "ledger" not in plain.header.marks


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        (BLOCK, "common-optimizations"),
        (TWINS.replace("[same] q", "q"), "common-optimizations"),
        (BLOCK, "decompose-batchnorm"),
        (BLOCK, "convert-fp32-to-fp16"),
        (BLOCK, "reverse-input-channels-fusion:inputs=[x]"),
        (LAYERS, "quantize-int8-weights"),
        (LAYERS, "quantize-int8-dynamic"),
        (LAYERS, "quantize-int4-weights"),
    ],
)
def test_what_is_kept_has_its_values(text, passes, path):
    manager = Manager()
    for step in parse_steps(f"{passes},generate-mapping-file:path={path}"):
        manager.get_pass_config().enable(step.name)
        step.register(manager)
    model = parse_model(text)
    assert manager.run_passes(model)
    before, after = all_values(parse_proto(text)), all_values(to_proto(model))
    tensors = read(path)[1]
    assert tensors.keys() == before.keys()
    for source, (status, names, rules) in tensors.items():
        assert set(names) <= after.keys() and (status == "kept" or rules)
        for name in names if status == "kept" else ():
            np.testing.assert_allclose(after[name], before[source], 1e-5, 1e-5, strict=True)


def test_merged_constants_and_folded_tensors_are_kept(path):
    build(TWINS, path, verify=False)
    tensors = read(path)[1]
    assert tensors["b"] == ("kept", ["a"], ["merge-equal-constants"])
    assert tensors["k"] == ("kept", ["k"], ["constant-folding"])
    assert tensors["q"][:2] == ("kept", ["p"])


@pytest.mark.parametrize(
    "text",
    [
        "GenerateMappingFile,hash:names=false,simplify",
        "hash:names=false,generate-mapping-file,path='a,b',simplify",
        "hash:names=false,simplify,generate-mapping-file:path={model}.json",
    ],
)
def test_the_stamp_leaves_the_pass_out(text):
    assert without_pass(text, GenerateMappingFile) == "hash:names=false,simplify"


def test_an_archive_is_as_without_the_mapping(path, tmp_path):
    archive = tmp_path / "m.gmill"
    passes = f"conv-batchnorm,stream-serialize:path={archive}"
    optimize_model(parse_proto(BLOCK), passes=passes, verify=False)
    plain = archive.read_bytes()
    build(BLOCK, path, passes, verify=False)
    assert archive.read_bytes() == plain


def test_scopes_tell_equal_names_apart(path):
    build(BRANCHES, path)
    nodes, tensors = read(path)
    assert nodes["choice/else_branch/first"] == ("removed", [], ["unroll-if"])
    assert tensors["choice/else_branch/t"][0] == "removed"
    assert tensors["choice/then_branch/t"][0] == "kept"
    assert tensors["choice/then_branch/r"][:2] == ("kept", ["y"])


def test_the_file_is_of_the_model_with_its_precision(path):
    build(LAYERS, path, precision="int8-weights")
    tensors = read(path)[1]
    assert [tensors[name][0] for name in "xewpy"] == [
        "kept",
        "kept",
        "removed",
        "changed",
        "changed",
    ]


def test_the_file_is_of_the_float_model_if_that_is_published(path):
    build(LAYERS, path, precision="fp16", min_sqnr=200)
    assert {status for status, _, _ in read(path)[1].values()} == {"kept"}


def test_clashing_names_are_those_of_the_export(path):
    model = parse_model(BLOCK)
    model.nodes()[1].output.name = "c"
    run_pass(GenerateMappingFile, model, path=path)
    assert model.nodes()[1].output.name == "c"
    names = [name for entry in json.loads(path.read_text())["tensors"] for name in entry["names"]]
    assert to_proto(model).graph.node[1].output[0] == "c_2" and "c_2" in names


def test_a_ledger_spans_managers_but_not_edits_between_them(path):
    model = parse_model(BLOCK)
    run_pass(InitNodeInfo, model, ledger=True)
    run_pass(find_pass("conv-batchnorm"), model)
    run_pass(GenerateMappingFile, model, path=path)
    assert read(path)[1]["c"][0] == "removed"
    model.remove(next(node for node in model.nodes() if node.name == "unused"))
    with pytest.raises(PassRefused, match="edited outside a Manager"):
        run_pass(GenerateMappingFile, model, path=path)
