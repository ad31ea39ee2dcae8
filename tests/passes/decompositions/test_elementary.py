import numpy as np
import pytest
from graph_text import Frame, edge_values
from plain_runs import run_plainly

from graphmill import optimize_model
from graphmill.passes.decompositions.elementary import (
    decompose_arithmetic,
    decompose_compare,
    decompose_last_index,
    decompose_where,
)
from graphmill.testing.text import parse_proto


def binary(rule, dtype, result=None, constants="", divides=False):
    samples = []
    for values in edge_values(dtype):
        a, b = np.meshgrid(values, values[values != 0] if divides else values)
        samples.append({"a": a.ravel(), "b": b.ravel()})
    signature = f"({dtype}[N] a, {dtype}[N] b) => ({result or dtype}[N] y)"
    return Frame(rule, signature, constants, samples=samples)


def assert_becomes(frame, nodes, operators):
    source = parse_proto(frame.text(nodes))
    name = frame.rule.type_info.name
    for options in ({"passes": name}, {"enable": name}):
        result, _ = optimize_model(source, strict=True, **frame.options, **options)
        assert {node.op_type for node in result.graph.node} == set(operators.split())


@pytest.mark.parametrize("dtype", ["float", "int32", "int64"])
def test_subtraction_negation_and_minimum(dtype):
    frame = binary(decompose_arithmetic, dtype)
    assert_becomes(frame, "y = Sub(a, b)", "Mul Add")
    assert_becomes(frame, "y = Neg(a)", "Mul")
    assert_becomes(frame, "y = Min(a, b)", "Mul Max" if dtype == "float" else "Mul Add Max")


@pytest.mark.parametrize(("fmod", "operators"), [(1, ""), (0, "Cast Less")])
def test_remainders_keep_their_sign(fmod, operators):
    frame = binary(decompose_arithmetic, "int32", divides=True)
    assert_becomes(frame, f"y = Mod<fmod = {fmod}>(a, b)", f"Div Mul Add {operators}")


def test_squares():
    binary(decompose_arithmetic, "float", constants="float c = {2}").rewrites(
        "y = Pow(a, c)", "y = Mul(a, a)"
    )
    binary(decompose_arithmetic, "float", constants="float c = {3}").keeps("y = Pow(a, c)")
    binary(decompose_arithmetic, "int32", constants="int32 c = {2}").keeps(
        "y = Pow(a, c)", "not floats"
    )


def test_unsigned_types_and_float_remainders_stay():
    binary(decompose_arithmetic, "uint8").keeps("y = Sub(a, b)", "not a signed type")
    binary(decompose_arithmetic, "float").keeps("y = Mod<fmod = 1>(a, b)", "not integers")


@pytest.mark.parametrize("strict", ["Greater", "Less"])
def test_comparisons_are_false_for_nan(strict):
    binary(decompose_compare, "float", "bool").rewrites(
        f"y = {strict}OrEqual(a, b)", f"s = {strict}(a, b)  e = Equal(a, b)  y = Or(s, e)"
    )


def test_where_of_other_types_stays():
    frame = Frame(decompose_where, "(bool[N] c, float[N] a) => (float[N] y)")
    frame.keeps("y = Where(c, a, a)", "not booleans")


def test_where_of_booleans():
    head = "g (bool[2,1,1] c, bool[2,1] a, bool[2] b) => (bool[2,2,2] y)"
    source = parse_proto(head + "{ y = Where(c, a, b) }")
    result, _ = optimize_model(source, passes="decompose-where", verify=False)
    both = np.array([False, True])
    feeds = {"c": both.reshape(2, 1, 1), "a": both.reshape(2, 1), "b": both}
    assert [node.op_type for node in result.graph.node] == ["And", "Not", "And", "Or"]
    assert np.array_equal(run_plainly(result, feeds)[0], np.where(*feeds.values()))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("size", "operators"), [("4", ""), ("M", "Shape Gather")])
def test_the_last_index(op, size, operators):
    samples = [{"x": np.float32([[1, 3, 3, 1], [2, 2, 2, 2]])}]
    frame = Frame(decompose_last_index, f"(float[N,{size}] x) => (int64[N,1] y)", samples=samples)
    nodes = f"y = {op}<axis = -1, select_last_index = 1>(x)"
    assert_becomes(frame, nodes, f"Slice {op} Sub {operators}")
    frame.keeps(f"y = {op}<axis = 1>(x)")
