import numpy as np
import pytest
from circle_files import Op, Subgraph, T, check_model, check_operator, refusal


@pytest.mark.parametrize(
    "name", ["ABS", "NEG", "SIGN", "CEIL", "FLOOR", "ROUND", "COS", "SIN", "EXP", "SQUARE"]
)
def test_unary_operators_at_ties_and_zero(name):
    check_operator(name, [T((8,))], [T((8,))], feeds=[[-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.7]])


@pytest.mark.parametrize("name", ["LOG", "SQRT", "RSQRT"])
def test_unary_operators_of_positive_numbers(name):
    check_operator(name, [T((4,))], [T((4,))], feeds=[[1e-6, 0.3, 1, 90]])


@pytest.mark.parametrize("name", ["ABS", "NEG", "SIGN"])
def test_unary_operators_of_integers(name):
    check_operator(name, [T((9,), "int32")], [T((9,), "int32")])


@pytest.mark.parametrize(
    "name",
    [
        "ADD",
        "SUB",
        "MUL",
        "DIV",
        "MAXIMUM",
        "MINIMUM",
        "SQUARED_DIFFERENCE",
        "FLOOR_DIV",
        "FLOOR_MOD",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_binary_operators_broadcast_with_all_signs(name, dtype):
    a, b = [[-7], [-6], [0], [6], [7]], [-3, -2, 2, 3]
    check_operator(name, [T((5, 1), dtype), T((4,), dtype)], [T((5, 4), dtype)], {}, feeds=[a, b])


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV"])
@pytest.mark.parametrize("activation", [1, 2, 3])
def test_fused_activation(name, activation):
    options, feeds = {"fused_activation_function": activation}, [[-9, 0.25, 20], [2, 0.5, 2]]
    check_operator(name, [T((3,)), T((3,))], [T((3,))], options, feeds=feeds)


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"])
def test_each_quantized_input_has_its_own_scale(name):
    a = T((64,), "int8", scale=0.02, zero_point=5)
    b = T((64,), "int8", scale=0.007, zero_point=-30)
    check_operator(name, [a, b], [T((64,), "int8", scale=0.05, zero_point=-9)], {})


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_extremes_pick_among_stored_integers(name, dtype):
    a, b, y = (T((32,), dtype, scale=scale) for scale in (0.1, 0.2, 0.3))
    check_operator(name, [a, b], [y], steps=0)


@pytest.mark.parametrize(
    ("name", "dtype", "count"),
    [
        *((name, "int32", 2) for name in ["ADD", "MUL", "DIV"]),
        ("NEG", "int8", 1),
        ("FLOOR_DIV", "int16", 2),
        ("FLOOR_MOD", "int8", 2),
    ],
)
def test_scales_are_ignored_where_litert_ignores_them(name, dtype, count):
    *inputs, y = (T((3,), dtype, scale=scale) for scale in [0.1, 0.2, 0.3][: count + 1])
    check_operator(name, inputs, [y], {}, feeds=[[-20, 7, 90], [3, -2, 4]][:count], steps=0)


def test_circle_negates_real_values():
    x, y = T((2,), "int8", scale=0.5, zero_point=10), T((2,), "int8", scale=0.5)
    check_operator("NEG", [x], [y], feeds=[[10, 14]], expected=lambda x: 10 - x, circle=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_add_n(dtype):
    check_operator("ADD_N", [T((2, 3), dtype) for _ in range(3)], [T((2, 3), dtype)])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_pow_of_negative_bases(dtype):
    inputs = [T((4,), dtype), T((4,), dtype)]
    check_operator("POW", inputs, [T((4,), dtype)], feeds=[[-2, -3, 0, 7], [3, 2, 0, 9]])


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    ("name", "expected"), [("FLOOR_DIV", np.floor_divide), ("FLOOR_MOD", np.mod)]
)
def test_floor_division_at_the_ends_of_the_range(name, expected, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    feeds = [[low, low, high, high], [3, -3, 5, -5]]
    inputs = [T((4,), dtype), T((4,), dtype)]
    check_operator(name, inputs, [T((4,), dtype)], feeds=feeds, expected=expected)


def test_floor_mod_of_numbers_whose_product_underflows():
    feeds = [[-1e-30, 1e-30], [3e-30, -3e-30]]
    check_operator("FLOOR_MOD", [T((2,)), T((2,))], [T((2,))], feeds=feeds, atol=0)


def test_a_dynamic_size_broadcasts():
    x, y = T((1, 3), signature=(None, 3)), T((4, 3))
    check_operator("MUL", [x, T((4, 1))], [y], {}, feeds=[np.ones((4, 3)), np.ones((4, 1))])


@pytest.mark.parametrize(
    ("name", "inputs", "output", "fault"),
    [
        ("ADD", [T((2,)), T((3,))], T((3,)), "shapes [2] and [3] do not broadcast"),
        ("ADD", [T((2,)), T((2,), "int32")], T((2,)), "types float and int32 must be the same"),
        ("ABS", [T((2,))], T((2,), "int32"), "types float and int32 must be the same"),
        ("ADD", [T((2,))], T((2,)), "input"),
        ("ADD_N", [T((2,)), T((2,)), None], T((2,)), "input 2"),
        ("ADD_N", [T((2,)), T((1,))], T((2,)), "shapes [2] and [1] must be the same"),
        ("SIN", [T((2,), "int32")], T((2,), "int32"), "the input is int32; it must be a float"),
        ("MAXIMUM", [T((2,), "int8", scale=1), T((2,))], T((2,)), "quantized int8 and float"),
    ],
)
def test_refusals(name, inputs, output, fault):
    assert fault in refusal(name, inputs, [output])


def test_sign_bit_is_refused_by_name():
    options = {"fused_activation_function": 5}
    assert "SIGN_BIT" in refusal("ADD", [T((2,)), T((2,))], [T((2,))], options)


def test_stablehlo_is_refused_by_name():
    message = refusal("STABLEHLO_ADD", [T((2,)), T((2,))], [T((2,))])
    assert "(STABLEHLO_ADD): this operator is not supported" in message


def test_maximum_of_four_bit_tensors():
    x, y = T((3,)), T((3,))
    a, largest = (T((3,), "int4", scale=0.5) for _ in range(2))
    floor = T((), "int4", data=-2, scale=0.5)
    operators = [
        Op("QUANTIZE", [x], [a]),
        Op("MAXIMUM", [a, floor], [largest]),
        Op("DEQUANTIZE", [largest], [y]),
    ]
    main = Subgraph(operators, [x], [y])
    check_model(main, feeds=[[-3, 0, 2.5]], expected=lambda x: np.maximum(x, -1))
