from graph_text import Frame
from inferred import inferred

from graphmill.passes import Manager
from graphmill.passes.common import MOCTransformations
from graphmill.passes.control_flow.unroll_if import UnrollIf
from graphmill.passes.shapes.divides import MarkPrecisionSensitiveDivides
from graphmill.passes.shapes.input_sizes import UseInputSizes

STATIC = "g (float[2,3] x) => (int64[2] y) { y = Shape(x) }"


def run(kind, model, **options):
    manager = Manager()
    manager.register_pass(kind, **options)
    return manager.run_passes(model)


def test_without_use_shapes_a_static_shape_stays():
    folded, kept = inferred(STATIC), inferred(STATIC)
    run(MOCTransformations, folded)
    run(MOCTransformations, kept, use_shapes=False)
    assert "Shape" not in [node.op for node in folded.nodes()]
    assert [node.op for node in kept.nodes()] == ["Shape"]
    assert kept.inputs[0].shape == (2, 3)
    assert not run(UseInputSizes, kept)


def test_only_divisions_that_decide_a_size_are_marked():
    model = inferred("""g (float[N] x, float[N] w) => (float[?] y, float[?] z) <float k = {41}> {
        data = Div(x, k)
        s = Shape(data)  n = Cast<to = 1>(s)
        size = Div(n, k)
        f = Floor(size)  t = Cast<to = 7>(f)  y = ConstantOfShape(t)
        product = MatMul(x, w)
        inexact = Div(product, n)
        u = Cast<to = 7>(inexact)  z = ConstantOfShape(u)
    }""")
    assert run(MarkPrecisionSensitiveDivides, model)
    assert [n.output.name for n in model.nodes() if "keep_precision" in n.marks] == ["size"]
    assert not run(MarkPrecisionSensitiveDivides, model)


SQUEEZE_IF_SINGLE = """
    s = Shape<start = 2>(x)  single = Equal(s, one)
    v = If(single) <
        then_branch = a () => (float[?,?] p) { p = Squeeze(x, two) },
        else_branch = b () => (float[?,?,?] q) { q = Identity(x) }
    >"""


def test_a_branch_whose_rank_a_later_node_rejects_is_never_taken():
    model = inferred(f"""g (float[N,3,T] x) => (float[?,?,?,?] y)
        <int64[1] one = {{1}}, int64[1] two = {{2}},
         float[1,1,3] w = {{1,2,3}}, float[1,1,1] r = {{1}}>
        {{ {SQUEEZE_IF_SINGLE}  u = Unsqueeze(v, one)  y = RNN<hidden_size = 1>(u, w, r) }}""")
    assert run(UnrollIf, model)
    assert [node.op for node in model.nodes()] == ["Squeeze", "Unsqueeze", "RNN"]


def test_an_if_stays_while_both_ranks_do():
    graphs = Frame(
        UnrollIf, "(float[N,3,T] x) => (int64 y)", "int64[1] one = {1}, int64[1] two = {2}"
    )
    graphs.keeps(f"{SQUEEZE_IF_SINGLE} y = Size(v)")
