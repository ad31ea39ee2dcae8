import numpy as np
import pytest
from inferred import find, inferred

from fuzzing.soundness import DoesNotRun, Soundness
from graphmill.ir.inference import refresh_shapes

X = np.arange(6, dtype=np.float32).reshape(2, 3)

LOOP = """g (float[n, 3] x, int64 trips) => (float grown, float kept, float stacked, float rows) {
    yes = Constant<value = bool {1}>()
    two = Constant<value_int = 2>()
    grown, kept, late, stacked, rows = Loop(TRIPS, yes, x, x, x) <body = b (
        int64 i, bool go, float[2, 3] a, float[2, 3] k, float[2, 3] l
    ) => (bool on, float[?, ?] a2, float[?, ?] k2, float[?, ?] l2, float[?, 3] s, int64[?, ?] r) {
        on = Identity(go)
        a2 = Concat<axis = 0>(a, x)
        k2 = Relu(k)
        l2 = Identity(a)
        s = Neg(x)
        r = NonZero(x)
    }>
}""".replace("float[2, 3]", "float[?, ?]")


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_keeps_only_the_sizes_that_every_iteration_has(trips):
    model = inferred(LOOP.replace("TRIPS", "trips"))
    assert str(find(model, "kept").type) == "float[n,3]"
    assert find(model, "late").shape[1] == find(model, "stacked").shape[2] == 3
    assert Soundness(model).faults({"x": X, "trips": np.array(trips)}) == []


def test_a_counted_loop_stacks_its_results_without_local_symbols():
    model = inferred(LOOP.replace("TRIPS", "two"))
    assert str(find(model, "stacked").type) == "float[2,n,3]"
    assert find(model, "rows").shape[2] != find(model, "r").shape[1]
    assert find(model, "grown").shape[0] != find(model, "a2").shape[0]
    symbols = model.header.symbols
    for node in model.walk():
        node.mark_stale()
    refresh_shapes(model)
    assert model.header.symbols == symbols


def test_scan():
    model = inferred("""g (float[n, 3] x, float[3] s) => (float sum, float all) {
        sum, all = Scan(s, x) <num_scan_inputs = 1, scan_output_axes = [1],
            body = b (float[3] so_far, float[3] row) => (float[3] next, float[3] copy) {
                next = Add(so_far, row)
                copy = Identity(next)
            }>
    }""")
    assert [str(value.type) for value in model.outputs] == ["float[3]", "float[3,n]"]
    assert Soundness(model).faults({"x": X, "s": X[0]}) == []
    with pytest.raises(DoesNotRun):  # The rule counts on this.
        Soundness(model).faults({"x": X[:0], "s": X[0]})


@pytest.mark.parametrize(("axis", "expected"), [(0, "float[_1,3]"), (1, "float[2*n,3]")])
def test_if_takes_the_live_branch_or_what_both_have(axis, expected):
    model = inferred(f"""g (float[n, 3] x) => (float y) {{
        size = Shape<start = {axis}, end = {axis + 1}>(x)
        c = Cast<to = 9>(size)
        y = If(c) <
            then_branch = a () => (float t) {{ t = Concat<axis = 0>(x, x) }},
            else_branch = b () => (float e) {{ e = Neg(x) }}
        >
    }}""")
    assert str(find(model, "y").type) == expected


def test_tensors_of_a_sequence_share_only_the_sizes_that_all_have():
    model = inferred("""g (float[n, 3] x, float[m, 3] w) => (float a, float b) {
        both = SequenceConstruct(x, w)
        first = Constant<value_int = 0>()
        last = Constant<value_int = -1>()
        a = SequenceAt(both, first)
        b = SequenceAt(both, last)
    }""")
    assert [str(value.type) for value in model.outputs] == ["float[_1,3]", "float[_2,3]"]
