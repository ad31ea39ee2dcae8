import numpy as np
import pytest
from graph_text import Frame, edge_values

import graphmill
from graphmill import optimize_model
from graphmill.ir import DType
from graphmill.passes.algebra.casts import (
    cast_constant_of_shape,
    cast_parameter,
    eliminate_cast,
    merge_casts,
    merge_casts_nonzero,
    scalar_range_bounds,
)
from graphmill.testing import assert_unchanged, parse_proto


def cast(dtype):
    return f"Cast<to = {int(DType[dtype.upper()])}>"


def casting(rule, source, target, shape="N", **options):
    if source not in ("bool", "bfloat16"):
        options["samples"] = [{"x": x} for x in edge_values(source)]
    return Frame(rule, f"({source}[N] x) => ({target}[{shape}] y)", **options)


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_cast_to_own_type_goes(dtype, opset):
    frame = casting(eliminate_cast, dtype, dtype, opset=opset)
    frame.rewrites(f"t = {cast(dtype)}(x) y = Abs(t)", "y = Abs(x)")


def test_cast_to_another_type_stays():
    casting(eliminate_cast, "int32", "float").keeps("y = Cast<to = 1>(x)", "the types differ")


@pytest.mark.parametrize("opset", [15, 21])
def test_cast_like_becomes_cast(opset):
    frame = Frame(eliminate_cast, "(int32[N] x, float[2] f) => (float[N] y)", opset=opset)
    frame.rewrites("n = Neg(f) y = CastLike(x, n)", "y = Cast<to = 1>(x)")


def test_cast_like_own_type_goes():
    casting(eliminate_cast, "float", "float").rewrites("y = CastLike(x, x)", "y = Identity(x)")


def test_cast_like_unknown_type_stays():
    frame = casting(eliminate_cast, "float", "float")
    frame.head = f'<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]> {frame.head}'
    nodes = "f = com.microsoft.Gelu(x) t = CastLike(x, f) y = Abs(t)"
    frame.keeps(nodes, because="element type is unknown")


@pytest.mark.parametrize(
    ("source", "middle", "target"),
    [
        ("float16", "float", "double"),
        ("float", "double", "float16"),
        ("float", "double", "bool"),
        ("int32", "int64", "uint8"),
        ("uint8", "int16", "int8"),
        ("int32", "double", "float"),
        ("int16", "float", "int64"),
        ("uint8", "float16", "float"),
        ("bool", "uint8", "float"),
        ("bool", "float", "int64"),
    ],
)
def test_exact_inner_cast_goes(source, middle, target):
    before = f"t = {cast(middle)}(x) y = {cast(target)}(t)"
    casting(merge_casts, source, target).rewrites(before, f"y = {cast(target)}(x)")


def test_exact_round_trip_goes():
    frame = casting(merge_casts, "int32", "int32")
    frame.rewrites("a = Cast<to = 7>(x) b = Cast<to = 6>(a) y = Abs(b)", "y = Abs(x)")


@pytest.mark.parametrize(
    ("source", "middle"),
    [
        ("float", "float16"),
        ("float16", "bfloat16"),
        ("float16", "int32"),
        ("float", "bool"),
        ("int32", "float"),
        ("int16", "float16"),
        ("int64", "double"),
        ("int64", "int32"),
        ("int8", "uint64"),
        ("uint8", "int8"),
        ("int32", "string"),
    ],
)
def test_lossy_inner_cast_stays(source, middle):
    nodes = f"t = {cast(middle)}(x) y = {cast(source)}(t)"
    casting(merge_casts, source, source).keeps(nodes, "the inner Cast may change values")


def test_cast_to_string_keeps_its_source():
    frame = casting(merge_casts, "int32", "string")
    frame.keeps("t = Cast<to = 11>(x) y = Cast<to = 8>(t)", because="not a plain numeric type")


def test_narrowing_through_float_stays():
    frame = casting(merge_casts, "int16", "uint8")
    frame.keeps("t = Cast<to = 1>(x) y = Cast<to = 2>(t)", because="a value may be out of range")


@pytest.mark.parametrize(
    ("source", "middle"), [("bool", "float"), ("int32", "int64"), ("float", "bool")]
)
def test_nonzero_needs_no_cast(source, middle):
    frame = casting(merge_casts_nonzero, source, "int64", "1,?")
    frame.rewrites(f"t = {cast(middle)}(x) y = NonZero(t)", "y = NonZero(x)")


@pytest.mark.parametrize(
    ("source", "middle", "reason"),
    [
        ("float", "int32", "the inner Cast may change values"),
        ("int8", "int32", "the runtime has no kernel for this type"),
    ],
)
def test_nonzero_keeps_its_cast(source, middle, reason):
    frame = casting(merge_casts_nonzero, source, "int64", "1,?")
    frame.keeps(f"t = {cast(middle)}(x) y = NonZero(t)", because=reason)


def filling(target):
    signature, samples = f"(int64[2] s) => ({target}[?,?] y, int64[2] s)", [{"s": np.array([2, 3])}]
    return Frame(cast_constant_of_shape, signature, samples=samples)


@pytest.mark.parametrize(
    ("fill", "target", "result"),
    [
        ("", "int64", 0),
        ("<value = float[1] {-2.7}>", "int32", -2),
        ("<value = float[1] {0.5}>", "bool", 1),
        ("<value = int32[1] {300}>", "uint8", 44),
        ("<value = double[1] {-1e100}>", "float", "-inf"),
    ],
)
def test_fill_is_cast(fill, target, result):
    filling(target).rewrites(
        f"t = ConstantOfShape{fill}(s) y = {cast(target)}(t)",
        f"y = ConstantOfShape<value = {target}[1] {{{result}}}>(s)",
    )


@pytest.mark.parametrize(
    ("fill", "target", "reason"),
    [
        (1, "string", "not a plain numeric type"),
        (300, "uint8", "a value may be out of range"),
        ("nan", "int32", "a value may be out of range"),
    ],
)
def test_fill_is_not_cast(fill, target, reason):
    nodes = f"t = ConstantOfShape<value = float[1] {{{fill}}}>(s) y = {cast(target)}(t)"
    filling(target).keeps(nodes, because=reason)


@pytest.mark.parametrize(
    ("constants", "node"),
    [
        ("int64[1] a = {1}, int64[2] p = {1, 1}", "b = Cast<to = 6>(a) y = Pad(x, p, , b)"),
        ("float[0] a = {}, float[2] s = {1, 2}", "b = Cast<to = 11>(a) y = Resize(x, b, s)"),
        ("float[0] a = {}, float[2] s = {1, 2}", "b = Cast<to = 10>(a) y = Resize(x, b, s)"),
    ],
)
def test_a_folded_parameter_gets_the_type_that_loads(constants, node):
    source = parse_proto(f"g (float[2,2] x) => (float[2,4] y) <{constants}> {{ {node} }}")
    _, result = optimize_model(source)
    assert (result.status, result.nodes_after, result.disabled_rules) == ("verified", 1, [])
    assert result.rules["cast-parameter"].fired == 1


def test_a_parameter_of_that_type_stays():
    assert_unchanged(
        cast_parameter,
        """g (float[2,2] x) => (float[2,4] y) <int64[1] a = {1}, int64[2] p = {1, 1}> {
            y = Pad(x, p, , a)
        }""",
    )


def test_a_folded_bound_of_a_range_becomes_a_scalar():
    constants = "int64 zero = {0}, int64 one = {1}, int64[1] two = {2}"
    text = f"g (int64 x) => (int64[?] y) <{constants}> {{ n = Neg(two) y = Range(n, x, one) }}"
    _, report = graphmill.optimize_model(parse_proto(text))
    assert (report.status, report.disabled_rules) == ("verified", [])
    assert report.rules["scalar-range-bounds"].fired == 1
    frame = Frame(scalar_range_bounds, "(int64 x) => (int64[?] y)", constants)
    frame.keeps("y = Range(zero, x, one)", because="no bound is a vector")
