import pytest
from graph_text import Frame, edge_values, scalars

from graphmill.passes import Manager, PassContext
from graphmill.passes.algebra.arithmetic import (
    divide_fusion,
    eliminate_neutral,
    eliminate_repeat,
    eliminate_zero_bias,
    subtract_fusion,
)
from graphmill.testing import parse_model


def unary(rule, dtype="float", opset=18):
    samples = [{"x": x} for x in edge_values(dtype)]
    signature = f"({dtype}[N] x) => ({dtype}[N] y)"
    return Frame(rule, signature, scalars(dtype, zero=0, one=1), opset=opset, samples=samples)


def binary(rule, dtype="float", **options):
    signature = f"({dtype}[N,3] a, {dtype}[3] b) => ({dtype}[N,3] y)"
    constants = scalars(dtype, one=1, minus=-1) + f", {dtype}[3] w"
    return Frame(rule, signature, constants, **options)


@pytest.mark.parametrize("opset", [7, 18])
@pytest.mark.parametrize("dtype", ["float", "float16", "double", "int64"])
@pytest.mark.parametrize(
    "node",
    ["Add(x, zero)", "Add(zero, x)", "Sub(x, zero)", "Mul(x, one)", "Mul(one, x)", "Div(x, one)"],
)
def test_neutral_operands_go(node, dtype, opset):
    unary(eliminate_neutral, dtype, opset).rewrites(f"t = {node} y = Abs(t)", "y = Abs(x)")


@pytest.mark.parametrize("dtype", ["float", "double", "int32"])
def test_first_power_goes(dtype):
    unary(eliminate_neutral, dtype).rewrites("y = Pow(x, one)", "y = Identity(x)")


def test_first_power_of_int64_stays():
    frame = unary(eliminate_neutral, "int64")
    frame.keeps("y = Pow(x, one)", because="the runtime rounds large integers")


@pytest.mark.parametrize("node", ["Sub(zero, x)", "Div(one, x)", "Mul(x, zero)", "Sub(x, x)"])
def test_other_arithmetic_stays(node):
    unary(eliminate_neutral).keeps(f"y = {node}")


def test_tiny_number_is_not_zero():
    frame = Frame(eliminate_neutral, "(float[N] x) => (float[N] y)", "float c = {1e-12}")
    frame.keeps("y = Add(x, c)")


def test_neutral_operand_that_broadcasts_stays():
    frame = Frame(eliminate_neutral, "(float[N] x) => (float[2] y)", "float[2] c = {1, 1}")
    frame.keeps("y = Mul(x, c)", because="constant broadcasts")


def test_neutral_booleans():
    frame = Frame(eliminate_neutral, "(bool[N] x) => (bool[N] y)", scalars("bool", no=0, yes=1))
    frame.rewrites("a = And(yes, x) b = Or(a, no) y = Not(b)", "y = Not(x)")
    frame.keeps("a = And(x, no) y = Or(a, yes)")


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("name", ["Relu", "Abs", "Ceil", "Floor", "Round", "Sign"])
def test_idempotent_operator_runs_once(name, dtype):
    unary(eliminate_repeat, dtype).rewrites(f"t = {name}(x) y = {name}(t)", f"y = {name}(x)")


@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_negations_cancel(dtype):
    unary(eliminate_repeat, dtype).rewrites("a = Neg(x) b = Neg(a) y = Abs(b)", "y = Abs(x)")


def test_three_nots_are_one():
    frame = Frame(eliminate_repeat, "(bool[N] x) => (bool[N] y)")
    frame.rewrites("a = Not(x) b = Not(a) y = Not(b)", "y = Not(x)")


@pytest.mark.parametrize(("first", "second"), [("Reciprocal", "Reciprocal"), ("Neg", "Relu")])
def test_other_pairs_stay(first, second):
    unary(eliminate_repeat).keeps(f"t = {first}(x) y = {second}(t)")


@pytest.mark.parametrize("dtype", ["float", "float16", "double"])
@pytest.mark.parametrize("reciprocal", ["Div(one, b)", "Reciprocal(b)", "Pow(b, minus)"])
def test_product_with_reciprocal_is_division(reciprocal, dtype):
    binary(divide_fusion, dtype).rewrites(f"r = {reciprocal} y = Mul(r, a)", "y = Div(a, b)")


def test_integer_reciprocal_stays():
    frame = Frame(divide_fusion, "(int32[3] a) => (int32[3] y)", scalars("int32", one=1, b=2))
    frame.keeps("r = Div(one, b) y = Mul(a, r)", because="not a float type")


def test_shared_reciprocal_stays():
    nodes = "r = Reciprocal(b) t = Mul(a, r) y = Mul(t, r)"
    binary(divide_fusion).keeps(nodes, because="reciprocal has another user")


def test_marked_reciprocal_stays():
    model = parse_model(binary(divide_fusion).text("r = Div(one, b) y = Mul(a, r)"))
    model.nodes()[0].marks["keep_precision"] = "feeds a shape"
    manager, context = Manager(), PassContext()
    manager.register_pass(divide_fusion)
    assert not manager.run_passes(model, context)
    assert list(context.recorder.declined["divide-fusion"]) == ["the rounding must stay"]


@pytest.mark.parametrize("dtype", ["float", "float16", "int64"])
@pytest.mark.parametrize("negative", ["Neg(b)", "Mul(minus, b)"])
def test_sum_with_negative_is_difference(negative, dtype):
    binary(subtract_fusion, dtype).rewrites(f"n = {negative} y = Add(n, a)", "y = Sub(a, b)")


@pytest.mark.parametrize(("dtype", "factor"), [("double", -1.000001), ("uint32", 2**32 - 1)])
def test_factor_must_be_minus_one(dtype, factor):
    signature = f"({dtype}[3] a, {dtype}[3] b) => ({dtype}[3] y)"
    Frame(subtract_fusion, signature, scalars(dtype, c=factor)).keeps("n = Mul(b, c) y = Add(a, n)")


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
def test_zero_bias_of_convolution_goes(name):
    constants = "float[2,2,3] w, float[2] zeros = {0, 0}, float[2] some = {0, 1}"
    frame = Frame(eliminate_zero_bias, "(float[N,2,8] x) => (float[N,2,?] y)", constants)
    call = f"y = {name}<strides = [2]>"
    frame.rewrites(f"{call}(x, w, zeros)", f"{call}(x, w)")
    frame.keeps(f"{call}(x, w, some)")


def test_zero_bias_of_quantized_convolution_goes():
    constants = "uint8[2,2,1] w, float s = {0.01}, uint8 z = {50}, int32[2] b = {0, 0}"
    frame = Frame(eliminate_zero_bias, "(uint8[N,2,8] x) => (uint8[N,2,8] y)", constants)
    call = "y = QLinearConv(x, s, z, w, s, z, s, z"
    frame.rewrites(f"{call}, b)", f"{call})")


def gemm(opset):
    signature, constants = (
        "(float[N,3] x) => (float[N,2] y, float[N,3] x)",
        "float[3,2] w, float c = {0}",
    )
    return Frame(eliminate_zero_bias, signature, constants, opset=opset)


def test_zero_bias_of_gemm_goes():
    gemm(11).rewrites("y = Gemm<alpha = 2.0, beta = 3.0>(x, w, c)", "y = Gemm<alpha = 2.0>(x, w)")


def test_zero_bias_of_gemm_stays():
    gemm(10).keeps("y = Gemm(x, w, c)", because="needs opset 11")
    gemm(11).keeps("y = Gemm<beta = inf>(x, w, c)", because="beta is not finite")
