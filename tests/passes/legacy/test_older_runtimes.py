import pytest

import graphmill
from graphmill.ir import ModelError
from graphmill.planning.errors import UsageError
from graphmill.testing import parse_proto

BLOCK = """g (float[2,4] x) => (float[2,4] y) <float[4,4] w, float[4] b> {
    p = MatMul(x, w)  s = Add(p, b)  n = LayerNormalization(s, b)  y = Gelu(n) }"""
BYTES = "g (uint8[4] x) => (float[4] y) { f = Cast<to = 1>(x)  y = Sqrt(f) }"


def built(text, **options):
    model, result = graphmill.optimize_model(parse_proto(text, opset=20), **options)
    assert (result.status, result.disabled_rules) == ("verified", [])
    return model, {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("options", [{"passes": "convert-to-legacy"}, {"max_ir_version": 6}])
def test_an_old_version_is_reached(options):  # By limit-ir-version too.
    model, _ = built(BLOCK, **options)
    assert (model.opset_import[0].version, model.ir_version) == (11, 6)


def test_avoided_operators_are_neither_made_nor_left():  # By avoid-ops.
    model, result = graphmill.optimize_model(parse_proto(BLOCK, opset=20), avoid_ops="Gemm,Gelu")
    assert (result.status, result.disabled_rules) == ("verified", [])
    assert not {"Gemm", "Gelu"} & {node.op_type for node in model.graph.node}
    assert "it would add an avoided operator" in str(result.rules)
    with pytest.raises(ModelError, match="no other form of the Erf in it"):
        built(BLOCK, avoid_ops="Gelu,Erf")
    with pytest.raises(UsageError, match='did you mean "Gelu"'):
        built(BLOCK, avoid_ops="Gelu2")


def test_inputs_are_retyped():
    assert built(BYTES, passes="moc-legacy-transformations")[1] == {"Sqrt"}
    text = "g (int64[3] i) => (float[3] y) <float[9] t> { y = Gather(t, i) }"
    model, _ = built(text, passes="change-placeholder-types")
    assert model.graph.input[0].type.tensor_type.elem_type == 6
