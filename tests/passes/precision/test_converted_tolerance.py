"""A conversion that `--passes` asks for is verified as exactly as its new type allows."""

import pytest

from graphmill import optimize_model
from graphmill.passes.framework.steps import parse_steps
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing import parse_proto

LAYERS = """g ({0}[N,64] x) => ({0}[N,64] y) <{0}[64,64] w, {1}[64,64] stored> {{
    v = Cast<to = {2}>(stored)  a = MatMul(x, w)  b = Abs(a)  c = MatMul(b, v)  y = Abs(c)
}}"""


@pytest.mark.parametrize(
    ("passes", "types"),
    [
        ("convert-precision", ("double", "double", 11)),
        ("convert-precision:keep_io_types=false", ("double", "double", 11)),
        ("convert-precision:precisions={float32: float16}", ("float", "float", 1)),
        ("convert-fp32-to-fp16", ("float", "float", 1)),
        ("convert-compressed-only-to-legacy", ("float", "float16", 1)),
    ],
)
def test_a_converted_model_is_verified(passes, types):
    text = LAYERS.format(*types)
    _, result = optimize_model(parse_proto(text), passes=passes)
    assert (result.status, result.disabled_rules) == ("verified", [])


@pytest.mark.parametrize(
    ("passes", "dtype", "factor", "is_equal"),
    [
        ("convert-precision", "double", 1.00001, True),
        ("convert-precision", "double", 1.005, False),
        ("convert-precision:precisions={int64: int32}", "double", 1.00001, False),
        ("convert-fp32-to-fp16", "float", 1.005, True),
        ("convert-fp32-to-fp16", "float", 1.05, False),
        ("convert-compressed-only-to-legacy:to=float32", "float", 1.005, False),
    ],
)
def test_an_error_beyond_the_new_type_is_caught(passes, dtype, factor, is_equal):
    source, result = (
        parse_proto(f"g ({dtype}[8] x) => ({dtype}[8] y) <{dtype} k = {{{k}}}> {{ y = Mul(x, k) }}")
        for k in (1, factor)
    )
    [relation] = parse_steps(passes)[0].relations()
    verdict = verify_protos(source, result, Settings(), [], relation)
    assert (verdict.outcome is Outcome.EQUAL) == is_equal
