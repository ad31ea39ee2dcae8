import pytest
from graph_text import Frame

from graphmill.passes.algebra.signs import even_of_negative, negate_difference, subtract_negative


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_a_negation_joins_a_difference(dtype):
    signature = f"({dtype}[N,1] a, {dtype}[3] b) => ({dtype}[N,3] y)"
    swap = Frame(negate_difference, signature)
    swap.rewrites("d = Sub(a, b) y = Neg(d)", "y = Sub(b, a)")
    swap.keeps("d = Sub(a, b) n = Neg(d) y = Mul(n, d)", "Sub has another user")
    add = Frame(subtract_negative, signature)
    add.rewrites("n = Neg(b) y = Sub(a, n)", "y = Add(a, b)")
    add.keeps("n = Neg(a) y = Sub(n, b)")


@pytest.mark.parametrize("even", ["Abs", "Cos", "Cosh"])
def test_an_even_function_ignores_the_sign(even):
    frame = Frame(even_of_negative, "(float[N] x) => (float[N] y)")
    frame.rewrites(f"n = Neg(x) y = {even}(n)", f"y = {even}(x)")
    frame.keeps("n = Neg(x) y = Sin(n)")
