"""Dimensions have one form, and their text gives it back."""

import pytest

from graphmill.ir.dims import parse_dim, static, symbol

N, M = symbol("N"), symbol("M")
HALF = symbol("floordiv(2*N + 1, 2)")


def test_equal_polynomials_are_equal():
    assert (N + 1) * (M - 1) == M * N + M - N - 1
    assert hash(N * M) == hash(M * N)
    assert N + 1 != N != M


def test_a_polynomial_without_symbols_is_an_integer():
    assert (N + 3) - N == 3
    assert type(N * 0) is int


@pytest.mark.parametrize("dim", [0, -4, N, -N, 1 - N, 3 * N * N * M - 2, HALF * M + HALF + 1])
def test_text_and_back(dim):
    assert parse_dim(str(dim)) == dim


def test_static():
    assert (static([1, 2]), static([])) == ((1, 2), ())
    assert static([1, N]) is static([None]) is static(None) is None
