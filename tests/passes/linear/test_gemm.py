import pytest
from graph_text import Frame

from graphmill.passes.linear.gemm import gemm_transpose, gemm_transpose_output, matmul_add_to_gemm
from graphmill.testing import assert_rewrites, assert_unchanged


@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
@pytest.mark.parametrize("bias", ["[2]", "[1,2]", "[1]"])
def test_matmul_and_add_become_gemm(dtype, bias):
    head = f"g ({dtype}[N,3] x) => ({dtype}[N,2] y) <{dtype}[3,2] w, {dtype}{bias} b>"
    assert_rewrites(
        matmul_add_to_gemm,
        before=head + "{ p = MatMul(x, w) y = Add(b, p) }",
        after=head + "{ y = Gemm(x, w, b) }",
    )


@pytest.mark.parametrize(
    ("interface", "constants", "reason"),
    [
        (
            "(float[N,S,3] x) => (float[N,S,2] y)",
            "float[3,2] w, float[2] b",
            "operands are not matrices",
        ),
        (
            "(float[1,3] x) => (float[4,2] y)",
            "float[3,2] w, float[4,2] b",
            "the bias broadcasts the product",
        ),
        (
            "(int32[N,3] x) => (int32[N,2] y)",
            "int32[3,2] w, int32[2] b",
            "the runtime has no kernel for this type",
        ),
    ],
)
def test_what_gemm_cannot_do_stays(interface, constants, reason):
    text = f"g {interface} <{constants}> {{ p = MatMul(x, w) y = Add(p, b) }}"
    assert_unchanged(matmul_add_to_gemm, text, because=reason)


def test_quantized_matmul_stays():
    text = """g (float[N,3] x) => (float[N,2] y) <int8[3,2] q, float s = {0.01}, float[2] b> {
        w = DequantizeLinear(q, s)
        p = MatMul(x, w)
        y = Add(p, b)
    }"""
    assert_unchanged(matmul_add_to_gemm, text, because="the product is quantized")


SQUARES = "(float[3,3] x, float[3,3] z) => (float[3,3] y)", "float[3,3] w, float[3] b, float[3,1] c"


def test_transposed_operands_become_flags():
    frame = Frame(gemm_transpose, *SQUARES)
    frame.rewrites("t = Transpose(x) y = MatMul(t, t)", "y = Gemm<transA = 1, transB = 1>(x, x)")
    frame.rewrites(
        "t = Transpose<perm = [1, 0]>(z) y = Gemm<transB = 1>(x, t, b)", "y = Gemm(x, z, b)"
    )
    frame.keeps("t = Transpose<perm = [0, 1]>(x) y = Gemm(t, w, b)")
    Frame(gemm_transpose, *SQUARES, opset=10).keeps(
        "t = Transpose(x) y = MatMul(t, z)", "needs opset 11"
    )


def test_a_transposed_result_swaps_the_operands():
    frame = Frame(gemm_transpose_output, *SQUARES)
    frame.rewrites(
        "g = Gemm<transA = 1>(x, z, b) y = Transpose(g)",
        "y = Gemm<transA = 1, transB = 0>(z, x, c)",
    )
    frame.keeps(
        "g = MatMul(x, w) y = Transpose(g)", "the runtime packs only second operands ahead of time"
    )
