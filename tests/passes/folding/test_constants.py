import onnxruntime
import pytest

from graphmill import optimize_model
from graphmill.testing import parse_proto

WEIGHTS = ", ".join(str(index % 7) for index in range(32 * 16))


def branch(name, scale):
    return f"""{name} () => (float[2,16] p) {{
        w = Constant<value = int8[32,16] {{{WEIGHTS}}}>()
        k = Constant<value = float[1,16] {{{", ".join("12" * 8)}}}>()
        s = {scale}(k)
        d = DequantizeLinear<axis = 0, block_size = 32>(w, s)
        p = MatMul(x, d)
    }}"""


@pytest.mark.parametrize("scale", ["Identity", "Neg", "Abs"])
def test_weights_that_a_body_dequantizes_stay_in_it(scale):
    model = parse_proto(f"""<ir_version: 10, opset_import: ["": 21]>
    g (float[2,32] x, bool c) => (float[2,16] y) {{
        y = If(c) <then_branch = {branch("a", scale)}, else_branch = {branch("b", "Neg")}>
    }}""")
    result = optimize_model(model)[0]
    onnxruntime.InferenceSession(result.SerializeToString())
    assert not result.graph.initializer
    for attribute in result.graph.node[0].attribute:
        assert [node.op_type for node in attribute.g.node] == ["DequantizeLinear", "MatMul"]
