"""What rules that fold shape arithmetic count on, and where they must not be told too much."""

import pytest
from inferred import find, inferred

INPUTS = "float[b, s, 768] x, float[b, 12, p, 64] past, int64[1] k"
CONSTANTS = """
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1},
    int64[1] width = {64}, int64[1] last = {9223372036854775807}, int64[2] table = {512, 768}
"""
SIZES = "shape = Shape(x) bs = Slice(shape, zero, two) s = Gather(shape, one) "


def result(body):
    return find(inferred(f"g ({INPUTS}) => (float y) <{CONSTANTS}> {{ {SIZES} {body} }}"), "y")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Concat<axis = 0>(bs, minus, width) y = Reshape(x, t)", "b,s,12,64"),
        ("t = Concat<axis = 0>(zero, minus) y = Reshape(x, t)", "b,768*s"),
        ("t = Concat<axis = 0>(k, width) y = Reshape(x, t)", "12*b*s,64"),
        ("t = Concat<axis = 0>(k, s) y = Reshape(x, t)", "_1,s"),
        ("d = Sub(s, one) t = Concat<axis = 0>(d, s) y = Reshape(x, t)", "_1,s"),
        ("t = ConstantOfShape(table) y = Slice(t, zero, s)", "min(512, s),768"),
        ("t = ConstantOfShape(table) r = Slice(t, zero, s) y = Add(x, r)", "b,s,768"),
        ("y = Slice(x, zero, last, one)", "b,s,768"),
        ("y = Slice(x, minus, last, one)", "b,min(1, s),768"),
        ("y = Slice(x, zero, k, one)", "b,_1,768"),
        ("y = Flatten<axis = -1>(x)", "b*s,768"),
        ("y = Concat<axis = 2>(past, past)", "b_2,12,2*p,64"),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)", "b,s,s"),
        ('y = Einsum<equation = "...ik,...jk->...ij">(x, x)', "b,s,s"),
    ],
)
def test_shapes(body, expected):
    assert str(result(body).type) == f"float[{expected}]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "t = Concat<axis = 0>(bs, minus) e = Equal(t, minus) y = Where(e, one, t)",
            "(b, s, 1)",
        ),
        ("y = Concat<axis = 0>(s, k)", "(s, None)"),
        ("y = ReduceProd(shape)", "(768*b*s,)"),
        ("y = Size(x)", "(768*b*s,)"),
        ("y = Abs(bs)", "(b, s)"),
        ("y = Cast<to = 6>(shape)", "(b, s, 768)"),
        ("y = Cast<to = 9>(shape)", "(None, None, 1)"),
        ("y = Cast<to = 3>(shape)", "None"),
        ("y = Cast<to = 6>(last)", "None"),
        ("y = Add(last, one)", "None"),
        ("y = Mul(last, s)", "None"),
        ("y = Div(minus, two)", "(0,)"),
        ("y = Div(s, zero)", "None"),
        ("y = Mod(minus, width)", "(63,)"),
        ("y = Equal(s, one)", "None"),
        ("y = Equal(k, minus)", "None"),
    ],
)
def test_elements(body, expected):
    assert str(result(body).elements) == expected
