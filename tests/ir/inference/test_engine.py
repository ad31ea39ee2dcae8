import pytest
from inferred import find, inferred

from graphmill.ir import DType, Type
from graphmill.ir.builder import Builder
from graphmill.ir.inference import find_conflicts, infer_shapes, refresh_node, refresh_shapes

DYNAMIC = """g (float[n, 3] x, bool c) => (float y) {
    found = NonZero(x)
    floats = Cast<to = 1>(found)
    y = If(c) <
        then_branch = a () => (float t) { t = Relu(floats) },
        else_branch = b () => (float e) { e = Neg(floats) }
    >
}"""


def types(model):
    return [str(value.type) for graph in model.graphs() for value in graph.values()]


def test_input_sizes_of_one_name_differ_unless_declared_equal():
    model = inferred('g (float[n, 0, ?] a, float[n, "_2 + k", -1] b) => (float y) { y = Neg(a) }')
    assert types(model)[:2] == ["float[n,0,a_dim2]", "float[n_2,dim_2_k,b_dim2]"]
    model.header.marks["equal_dims"] = ["n"]
    infer_shapes(model)
    assert find(model, "a").shape[0] == find(model, "b").shape[0]


def test_an_input_with_a_default_is_no_constant():
    model = inferred(
        "g (float[6] x, int64[2] s) => (float y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }"
    )
    assert str(find(model, "y").type) == "float[_1,_2]"


def test_declarations_give_only_element_types():
    model = inferred("""g (float[n] x) => (int32[7] y, float[9] z) <double[5] t> {
        t = custom.Thing(x)
        y = custom.Thing(t)
        z = Relu(x)
    }""")
    assert types(model)[1:] == ["double", "int32", "float[n]"]


def test_inferring_and_refreshing_again_change_nothing():
    model = inferred(DYNAMIC)
    before = types(model)
    assert str(find(model, "y").type) == "float[2,_1]"
    for node in model.walk():
        node.mark_stale()
    assert not any(map(refresh_node, model.nodes()))
    assert (types(model), model.header.symbols) == (before, 1)
    infer_shapes(model)
    assert (types(model), model.header.symbols) == (before, 1)


def test_a_better_type_reaches_bodies_and_their_owner():
    model = inferred(DYNAMIC)
    find(model, "floats").producer.set_input(0, Builder(model).const([[0, 1], [0, 2]]))
    refresh_shapes(model)
    assert find(model, "y").shape == (2, 2)
    assert not any(node.is_stale for node in model.walk())


def test_a_vaguer_input_loses_nothing():
    model = inferred("g (float[n, 3] x) => (float y) { t = custom.Copy(x) y = Relu(x) }")
    node = find(model, "y").producer
    node.set_input(0, find(model, "t"))
    assert not refresh_node(node)
    assert str(node.output.type) == "float[n,3]"


def test_staged_nodes_have_types():
    model = inferred(DYNAMIC)
    assert str(Builder(model).op.Reshape(find(model, "x"), [-1]).type) == "float[3*n]"


def test_nodes_that_cannot_run_give_unknown_types():
    model = inferred("""g (float[2] x, float[3] w) => (float y) {
        a = Add(x, w)
        b = Transpose<perm = [4]>(x)
        c = Cast(x)
        d = MatMul(x)
        e = Det(x)
        y = Relu(a)
    }""")
    assert [find(model, name).shape for name in "abcdey"] == [None] * 6


def test_conflicts_are_found():
    model = inferred("g (float[n, 3] x) => (float y) { y = Relu(x) }")
    [node] = model.nodes()
    assert find_conflicts(node) == []
    node.output.type = Type(DType.FLOAT, (5, 3))
    assert find_conflicts(node) == []
    for wrong in Type(DType.INT64), Type(DType.FLOAT, (3,)), Type(DType.FLOAT, (5, 4)):
        node.output.type = wrong
        assert find_conflicts(node) == [
            f'"y" is recorded as {wrong}, but node "Relu -> y" gives float[n,3]'
        ]


def test_an_attribute_of_a_wrong_kind_gives_no_shape():
    model = inferred("""g (float[1,1,4] x) => (float y) {
        y = MaxPool<kernel_shape = [2], auto_pad = 1>(x)
    }""")
    assert find(model, "y").type.shape is None


def test_a_count_past_the_inputs_gives_no_shape():
    model = inferred("""g (float[2,3] x) => (float y) {
        y = Scan<num_scan_inputs = 1099511627776, body = b (float a) => (float r) { r = Neg(a) }>(x)
    }""")
    assert find(model, "y").type.shape is None


@pytest.mark.filterwarnings("error")
def test_a_scale_past_float32_gives_no_shape():
    model = inferred("""g (float[4] x) => (float y) <float[1] scales = {3e38}> {
        y = Resize(x, , scales)
    }""")
    assert find(model, "y").type.shape is None
