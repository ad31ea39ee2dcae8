"""FakeQuantize as standard operators, without the rest of lowering."""

from graphmill.ir import Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import Match, op, rule
from graphmill.passes.low_precision.lowering.quantizers import write_fake_quantize


@rule(op[FAKE_QUANTIZE](...), may_grow=True)
def fq_to_qdq(m: Match) -> Value:
    """FakeQuantize -> QuantizeLinear and DequantizeLinear, or float arithmetic off the grid"""
    return write_fake_quantize(m, m.root)
