import numpy as np
import pytest
from single_pass import run_pass

from graphmill import optimize_model
from graphmill.passes import AssignRegisters, Manager, PassContext, PassRefused
from graphmill.testing import parse_model, parse_proto

DYNAMIC = "g (float[N,L,?] x) => (float[N,L,?] y) { y = Relu(x) }"


def plan(text, **dims):
    record = run_pass(AssignRegisters, parse_model(text), dims=dims)
    assert not record.changed
    return record.results["assign-registers"]


def test_a_chain_of_ten_relus_needs_two_buffers():
    chain = " ".join(f"[n{i}] v{i + 1} = Relu(v{i})" for i in range(10))
    result = plan(f"g (float[4] v0) => (float[4] v10) {{ {chain} }}")
    assert (result["buffers"], result["total_bytes"]) == ([16, 16], 32)
    assert result["values"] == {f"v{i + 1}": i % 2 for i in range(10)}
    assert (result["peak_bytes"], result["peak_node"]) == (32, "n1")


def test_outputs_live_to_the_end_and_unused_values_for_their_node():
    result = plan("""g (float[4] x) => (a, y, x) {
        k = Constant<value_float = 2.0>()  a = Mul(x, k)  unused = Neg(a)  y = Exp(x)
    }""")
    assert result["values"] == {"a": 0, "unused": 1, "y": 1}


def test_a_value_takes_the_smallest_buffer_that_fits():
    result = plan("""g (float[8] l, float[4] m, float[1] s, float[3] x) => (y) {
        a = Neg(l)  b = Neg(m)  c = Neg(s)  all = Concat<axis = 0>(a, b, c)  y = Neg(x)
    }""")
    assert result["buffers"] == [32, 16, 4, 52]
    assert result["values"]["y"] == result["values"]["b"]


def test_a_capture_is_a_use_and_the_larger_branch_adds_its_peak():
    result = plan("""g (float[4] x, bool c) => (float[4] y) {
        a = Relu(x)
        y = If(c) <
            then_branch = t () => (float[4] r) { s = Neg(a)  [inner] r = Exp(s) },
            else_branch = e () => (float[4] r) { r = Abs(x) }
        >
    }""")
    assert (result["peak_bytes"], result["peak_node"]) == (64, "inner")
    inside = {"y/else_branch/r": 2, "y/then_branch/s": 2, "y/then_branch/r": 3}
    assert result["values"] == {"a": 0, "y": 1, **inside}


def test_a_value_that_a_loop_captures_outlives_its_use_in_the_body():
    result = plan("""g (float[4] x, int64 n) => (float[4] y) {
        a = Relu(x)
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[4] v) => (bool go, float[4] w) {
            s = Add(v, a)  t = Neg(s)  w = Exp(t)
        }>
    }""")
    assert result["values"] == {"a": 0, "y": 1, "y/body/s": 2, "y/body/t": 3, "y/body/w": 2}


def test_sizes_come_from_dims_then_samples_then_are_1():
    assert plan(DYNAMIC, N=5)["assumed"] == {"N": 5, "L": 1, "x[2]": 1}
    assert plan(DYNAMIC, **{"x[2]": 3})["peak_bytes"] == 12
    context, manager = PassContext(samples=[{"x": np.ones((2, 3, 7), "f")}]), Manager()
    manager.register_pass(AssignRegisters, dims={"N": 5})
    manager.run_passes(parse_model(DYNAMIC), context)
    result = context.recorder.results["assign-registers"]
    assert (result["assumed"], result["peak_bytes"]) == ({"N": 5, "L": 3, "x[2]": 7}, 420)


def test_values_of_data_dependent_size_are_listed_apart():
    result = plan("""g (float[4] x) => (y, list) {
        a = Relu(x)  where = NonZero(a)  y = Size(where)  list = SequenceConstruct(x)
    }""")
    assert result["unsized"] == ["where", "list"]
    assert (result["values"], result["peak_bytes"]) == ({"a": 0, "y": 0}, 16)


@pytest.mark.parametrize(
    ("dims", "reason"),
    [
        ({"inner_": 2}, 'no input size named "inner_".*"inner"'),
        ({"inner": -2}, "0 or more"),
        ({"inner": 2, "rows": 3}, "the other sizes make it 2"),
    ],
)
def test_impossible_dims_are_refused(dims, reason):
    with pytest.raises(PassRefused, match=reason):
        plan("g (float[2,inner] a, float[rows,2] b) => (y) { y = MatMul(a, b) }", **dims)


def test_it_runs_by_name_beside_the_figure_of_every_build():
    _, result = optimize_model(parse_proto(DYNAMIC), passes="assign-registers:dims={N: 5}")
    assert (result.status, result.disabled_rules) == ("verified", [])
    [found] = [step.results["assign-registers"] for step in result.passes if step.results]
    assert (found["peak_bytes"], result.activations.peak_bytes) == (20, 4)
