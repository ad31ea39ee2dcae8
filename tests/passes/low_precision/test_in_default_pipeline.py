"""What a default run does to a quantized model, and the rules that it has to leave out."""

import pytest
from lowered import kernels_of, pair, quantized, run
from single_pass import operators, run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import CommonOptimizations, find_pass
from graphmill.runtime.errors import RunError

IMAGES = "(float[1,4,5,5] x) => (float[1,4,5,5] y)"
CONSTANTS = "int8[4,4,1,1] w, float[4] s4 = {0.01, 0.02, 0.03, 0.04}, uint8 middle = {128}"
CONV = "v = DequantizeLinear(w, sw, i0)  c = Conv(d, v)"

HARMED_BY = {
    "clip-quantize": quantized(
        IMAGES,
        CONSTANTS,
        f"""{pair("x", "d")} {CONV}
            r = Relu(c)  q = QuantizeLinear(r, s4)  y = DequantizeLinear(q, s4)""",
    ),
    "quantized-weight-view": quantized(
        "(float[3,64] x) => (float[3,4] y)",
        f"{CONSTANTS}, int8[4,64] rows",
        "v = DequantizeLinear<axis = 0>(rows, s4)  t = Transpose(v)  y = MatMul(x, t)",
    ),
    "merge-qdq": quantized(
        "(float[1,4,5,5] x) => (float[1,4,5,5] y, float[1,4,5,5] e)",
        CONSTANTS,
        f"{pair('x', 'a', 'i0')} e = Erf(a) {pair('a', 'd', 'middle')} {CONV} {pair('c', 'y')}",
    ),
}


def after(kind, source):
    run_pass(kind, model := from_proto(source))
    return to_proto(model)


def behaviour(model):
    """Its kernels and outputs, or None if it does not run."""
    try:
        outputs = {name: array.tolist() for name, array in run(model, optimize=True).items()}
    except RunError:
        return None
    return [layer.kernel for layer in kernels_of(model)], outputs


@pytest.mark.parametrize("zero_point", ["u", "i"])
def test_a_quantizer_that_restores_its_integers_goes(zero_point):
    pairs = [pair(*names, zero_point) for names in ("xa", "ad", "cy")]
    source = quantized(IMAGES, CONSTANTS, f"{pairs[0]} {pairs[1]} {CONV} {pairs[2]}")
    result = after(CommonOptimizations, source)
    assert operators(from_proto(result)).count("QuantizeLinear") == 2
    assert behaviour(result) == behaviour(source)
    assert behaviour(result)[0] == ["QLinearConv"]


@pytest.mark.parametrize(("rule", "source"), HARMED_BY.items(), ids=HARMED_BY)
def test_rules_that_change_the_kernels_are_left_out(rule, source):
    assert behaviour(after(CommonOptimizations, source)) == behaviour(source)
    assert behaviour(after(find_pass(rule), source)) != behaviour(source)
