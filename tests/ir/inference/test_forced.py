import numpy as np
import pytest
from inferred import find, inferred

from fuzzing.soundness import Soundness
from graphmill.ir.inference import is_never_empty, refresh_shapes

CACHE = """g (float[b, n, 4] x, float[b, 2, p, 2] past) => (float y) <int64[2] rest = {-1, 2}> {
    s = Shape<end = 2>(x)
    t = Concat<axis = 0>(s, rest)
    heads = Reshape(x, t)
    new = Transpose<perm = [0, 2, 1, 3]>(heads)
    y = Concat<axis = 2>(past, new)
}"""


def shape(model, name):
    return ",".join(map(str, find(model, name).shape))


@pytest.mark.parametrize("past", [(3, 2, 5, 2), (3, 2, 0, 2), (1, 2, 0, 2)])
def test_a_cache_takes_the_batch_of_the_new_tokens(past):
    model = inferred(CACHE)
    assert shape(model, "y") == "b,2,n + p,2"
    assert not is_never_empty(find(model, "past").shape[2], model.header)
    feeds = {"x": np.zeros((3, 1, 4), "f"), "past": np.zeros(past, "f")}
    assert not Soundness(model).faults(feeds)


def test_a_product_forces_its_inner_sizes():
    model = inferred("g (float[m, k] a, float[l, n] b) => (float y) { y = MatMul(a, b) }")
    assert shape(model, "b") == "k,n"


def test_a_dynamic_size_never_becomes_a_number():
    model = inferred("g (float[m, k] a, float[3, n] b) => (float y) { y = MatMul(a, b) }")
    assert shape(model, "a") == "m,k"


@pytest.mark.parametrize(
    ("first", "result"), [("Gather<axis = 1>(x, zero)", "a,n"), ("Neg(x)", "b,n")]
)
def test_a_reshape_forces_a_size_only_beside_positive_ones(first, result):
    model = inferred(f"""g (float[a, n] x, float[b] like) => (float y, float z)
        <int64 zero = {{0}}> {{
        z = {first}
        s = Shape(like)  n = Shape<start = 1>(x)  t = Concat<axis = 0>(s, n)
        y = Reshape<allowzero = 1>(x, t)
    }}""")
    assert shape(model, "y") == result


def test_nodes_that_may_not_run_force_nothing():
    model = inferred("""g (float[m, k] a, float[l, n] b, bool c) => (float y) {
        unused = MatMul(a, b)
        y = If(c) <
            then_branch = p () => (float t) { t = MatMul(a, b) },
            else_branch = q () => (float e) { e = Neg(a) }
        >
    }""")
    assert shape(model, "b") == "l,n"


@pytest.mark.parametrize(
    ("node", "positive"),
    [
        ("Conv(x, w)", [False, False, True]),
        ("Conv<pads = [1, 1]>(x, w)", [False, False, False]),
        ("GlobalMaxPool(x)", [False, False, False]),
        ("Reshape(x, t)", [True, False, False]),
        ("Reshape<allowzero = 1>(x, computed)", [False, False, False]),
    ],
)
def test_sizes_that_the_runtime_rejects_when_empty(node, positive):
    model = inferred(f"""g (float[n, c, l] x) => (float y)
        <float[1, 1, 1] w = {{1}}, int64[2] t = {{0, -1}}, int64[1] rest = {{-1}}>
        {{ s = Shape<end = 1>(x)  computed = Concat<axis = 0>(s, rest)  y = {node} }}""")
    assert [is_never_empty(dim, model.header) for dim in find(model, "x").shape] == positive


@pytest.mark.parametrize("length", [0, 1, 3])
def test_the_size_of_a_difference_with_a_prepended_element(length):
    model = inferred("""g (float[n] x) => (float y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
        first = Slice(x, zero, one)  both = Concat<axis = 0>(first, x)  y = Slice(both, one, end)
    }""")
    assert shape(model, "y") == "n"
    assert not Soundness(model).faults({"x": np.zeros(length, "f")})


def test_a_pool_rejects_empty_sizes_once_it_has_a_batch():
    model = inferred("g (float[1, c, l] x) => (float y) { y = GlobalMaxPool(x) }")
    assert all(is_never_empty(dim, model.header) for dim in find(model, "x").shape)


@pytest.mark.parametrize(
    ("first", "result"), [("Gather(x, zero)", "n + -1"), ("Neg(x)", "max(1, n) + -1")]
)
def test_all_but_the_last_of_an_axis_that_is_never_empty(first, result):
    model = inferred(f"""g (float[n] x) => (float y, float z)
        <int64[1] zero = {{0}}, int64[1] last = {{-1}}> {{
        z = {first}  y = Slice(x, zero, last)
    }}""")
    assert shape(model, "y") == result


def test_a_size_that_was_known_absorbs_a_longer_broadcast():
    model = inferred("""g (float[a] x, float[b] z, float[c] m) => (float y) {
        both = Add(x, z)  s = Shape(both)  i = Constant<value_ints = [0]>()
        cut = Slice(m, i, s)  whole = Reshape(cut, s)  y = Add(both, whole)
    }""")
    find(model, "y").producer.set_input(1, find(model, "cut"))
    refresh_shapes(model)
    assert shape(model, "y") == "broadcast(a, b)"
