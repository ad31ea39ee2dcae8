import pytest
from graph_text import Frame
from written_out import assert_written_out

from graphmill.passes.decompositions.products import (
    decompose_div,
    decompose_einsum,
    decompose_gemm,
    pad_to_conv,
)


@pytest.mark.parametrize(
    ("equation", "shapes", "rank"),
    [
        ("bqhd,bkhd->bhqk", ["N,5,2,3", "N,4,2,3"], 4),
        ("abcd,cde->abe", ["N,5,2,3", "2,3,4"], 3),
        ("i,j", ["3", "4"], 2),
        ("i,i", ["3", "3"], 0),
        ("j,bjk->kb", ["3", "2,3,4"], 2),
        ("bi,bi->b", ["N,3", "N,3"], 1),
        ("ij,jk->ik", ["2,1", "3,4"], 2),
        ("...ij,jk,kl->l...", ["N,2,5,3", "3,4", "4,6"], 3),
        ("ia,ibc->cab", ["3,2", "3,4,5"], 3),
    ],
)
def test_einsum(equation, shapes, rank):
    inputs = ", ".join(f"float[{shape}] x{index}" for index, shape in enumerate(shapes))
    names = ", ".join(f"x{index}" for index in range(len(shapes)))
    result = f"float[{','.join('?' * rank)}]" if rank else "float"
    text = f'g ({inputs}) => ({result} y) {{ y = Einsum<equation = "{equation}">({names}) }}'
    assert "Einsum" not in assert_written_out(decompose_einsum, text)


def test_gemm():
    constants = "float[2,3] w, float[2] b, float two = {2}, float half = {0.5}"
    Frame(decompose_gemm, "(float[3,N] x) => (float[N,2] y)", constants).rewrites(
        "y = Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 0.5>(x, w, b)",
        """t = Transpose<perm = [1, 0]>(x) u = Transpose<perm = [1, 0]>(w) p = MatMul(t, u)
        s = Mul(p, two) c = Mul(b, half) y = Add(s, c)""",
    )


def test_div():
    constants = "float two = {2}, float half = {0.5}, float[2] tiny = {1, 0}"
    frame = Frame(decompose_div, "(float[2] x) => (float[2] y)", constants)
    frame.rewrites("y = Div(x, two)", "y = Mul(x, half)")
    frame.keeps("y = Div(x, tiny)", "constant overflows")
    integers = Frame(decompose_div, "(int32[N] x) => (int32[N] y)", "int32 two = {2}")
    integers.keeps("y = Div(x, two)", "not a float type")


def test_pad():
    constants = "int64[6] sides = {0, 0, 1, 0, 0, 2}, float[2,1,1] ones = {1, 1}"
    Frame(pad_to_conv, "(float[N,2,5] x) => (float[N,2,?] y)", constants).rewrites(
        "y = Pad(x, sides)", "y = Conv<group = 2, pads = [1, 2]>(x, ones)"
    )
    Frame(pad_to_conv, "(float[N,C,W] x) => (float[N,C,?] y)", constants).keeps(
        "y = Pad(x, sides)", "the channels are unknown"
    )
