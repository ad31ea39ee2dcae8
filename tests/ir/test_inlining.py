from graphmill.formats.onnx import to_proto
from graphmill.ir.inlining import Inliner
from graphmill.ir.validation import find_faults
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing import parse_model, parse_proto

TEXT = """g (float[N] x) => (float[N] y) <int64 three = {3}, bool yes = {1}> {
    [loop] y = Loop(three, yes, x) <body = b (int64 i, bool go, float[N] s) => (bool go, float[N] t)
        <float k = {2}> { [twice] m = Mul(s, k)  t = Add(m, x) }>
}"""


def test_a_body_copied_for_each_iteration_shares_its_weights():
    model = parse_model(TEXT)
    [loop] = model.nodes()
    loop.marks["keep_precision"] = True
    inliner = Inliner(loop, by="unroll")
    state = loop.inputs[1:]
    for _ in range(3):
        state = inliner.copy(loop.bodies[0], [None, *state])
    made = inliner.finish(state[1:])

    assert made == model.nodes()
    assert [node.op for node in made] == ["Mul", "Add"] * 3
    assert len(model.initializers) == 1
    assert (made[0].sources, made[0].rules) == (("twice", "loop"), ("unroll",))
    assert all(node.marks["keep_precision"] for node in made)
    assert model.outputs[0].type == model.inputs[0].type
    assert find_faults(model) == []
    assert (
        verify_protos(parse_proto(TEXT), to_proto(model), Settings(), []).outcome is Outcome.EQUAL
    )
