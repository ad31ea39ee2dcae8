"""The scalars that multiply queries, keys and scores."""

from __future__ import annotations

from math import isfinite

from graphmill.ir import Const, DType, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule

_MOVES = (*VIEW_OPS, "Transpose")
_PRODUCT = op.MatMul(
    p.q.where(lambda q: not isinstance(q, Const)), p.k.where(lambda k: not isinstance(k, Const))
)


@rule(_PRODUCT | (_PRODUCT.single_use() * p.c) | (_PRODUCT.single_use() / p.c))
def attention_scale(m: Match, q: Value, k: Value) -> Value | Decline:
    """(a * q) @ (b * k) * c -> (a * b * c * q) @ k

    The scalar goes to k instead if only k comes from weights that can take it.
    """
    scores, after = unscaled(m.root.output) if m["c"] else (m.root.output, 1.0)
    if not scores.produced_by("MatMul"):
        return Decline("not a scalar")
    (q, on_q), (k, on_k) = _own_scale(q), _own_scale(k)
    scale, count = on_q * on_k * after, sum(factor != 1 for factor in (on_q, on_k, after))
    if not count:
        return Decline("nothing is scaled")
    q_takes, k_takes = _is_projection(q), _is_projection(k)
    to_k = k_takes and not q_takes
    if count == 1 and ((on_k if to_k else on_q) != 1 or not (q_takes or k_takes)):
        return Decline("the scalar has no better place")
    if q.produced_by("DequantizeLinear") or k.produced_by("DequantizeLinear"):
        return Decline("the product is quantized")
    if q.dtype is DType.FLOAT16 and abs(scale) > 1:
        return Decline("float16 could overflow")
    return m.op.MatMul(q, k * scale) if to_k else m.op.MatMul(q * scale, k)


def unscaled(value: Value) -> tuple[Value, float]:
    """The operand and the factor of a product with a scalar. Any other value has the factor 1."""
    if (node := value.produced_by("Mul", "Div")) and value.dtype.is_float:
        left, right = node.operands
        for x, c in [(left, right), (right, left)][: 2 if node.op == "Mul" else 1]:
            if isinstance(c, Const) and c.size == 1 and c.rank <= (x.rank or 0):
                number = c.f64().item()
                if number and isfinite(number):
                    return x, number if node.op == "Mul" else 1 / number
    return value, 1.0


def _own_scale(value: Value) -> tuple[Value, float]:
    return unscaled(value) if value.only_user else (value, 1.0)


def _is_projection(value: Value) -> bool:
    """Whether only views, scalars and a bias lie between this value and constant weights."""
    while (node := value.producer) and value.only_user:
        variables = [operand for operand in node.operands if not isinstance(operand, Const)]
        if node.op in ("MatMul", "Gemm"):
            return variables == [node.input(0)]
        if node.op in _MOVES:
            value = node.operands[0]
        elif len(variables) == 1 and (node.op == "Add" or unscaled(value)[1] != 1):
            value = variables[0]
        else:
            break
    return False
