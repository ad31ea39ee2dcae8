"""Normalization, quantization, attention and recurrent layers."""

from __future__ import annotations

from graphmill.ir.dims import Dim, Shape, floordiv
from graphmill.ir.dtypes import DType
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.inference.elementwise import like_first
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import Impossible, axis_in, infers
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type

infers(
    "GroupNormalization InstanceNormalization LpNormalization LRN MeanVarianceNormalization",
    "RotaryEmbedding",
)(like_first)


@infers("BatchNormalization")
def batch_norm(node: Node, x: Type, scale: Type, bias: Type, mean: Type, var: Type) -> list[Type]:
    return [x, mean, var, Type(mean.dtype), Type(var.dtype)]


@infers("LayerNormalization")
def layer_norm(node: Node, x: Type, *_: Type) -> list[Type]:
    shape = x.shape
    if shape is not None:
        axis = axis_in(len(shape), node.attrs.int("axis"))
        shape = shape[:axis] + (1,) * (len(shape) - axis)
    statistic = Type(DType(node.attrs.int("stash_type")), shape)
    return [x, statistic, statistic]


@infers("RMSNormalization")
def rms_norm(node: Node, x: Type, scale: Type) -> Type:
    return Type(scale.dtype, x.shape)


@infers("Dropout")
def dropout(node: Node, x: Type, *_: Type) -> list[Type]:
    return [x, Type(DType.BOOL, x.shape) if node.opset >= 10 else UNKNOWN]


@infers("QuantizeLinear")
def quantize(node: Node, x: Type, scale: Type, zero: Type = UNKNOWN) -> Type:
    implied = DType.UINT8 if node.input(2) is None else zero.dtype
    return Type(DType(node.attrs.int("output_dtype", 0) or implied), x.shape)


@infers("DequantizeLinear")
def dequantize(node: Node, x: Type, scale: Type, *_: Type) -> Type:
    return Type(DType(node.attrs.int("output_dtype", 0) or scale.dtype), x.shape)


@infers(FAKE_QUANTIZE)
def fake_quantize(node: Node, x: Type, *_: Type) -> Type:
    return Type(DType(node.attrs.int("to", 0)) or x.dtype, x.shape)


@infers("DynamicQuantizeLinear")
def quantize_dynamically(node: Node, x: Type) -> list[Type]:
    return [Type(DType.UINT8, x.shape), Type(DType.FLOAT, ()), Type(DType.UINT8, ())]


@infers("GRU LSTM RNN")
def recurrent(node: Node, x: Type, w: Type, r: Type, *_: Type) -> list[Type]:
    hidden: Dim = node.attrs.int("hidden_size", 0) or (r.shape[-1] if r.shape else OPEN)
    directions = 2 if node.attrs.string("direction") == "bidirectional" else 1
    if x.shape is not None and len(x.shape) != 3:
        raise Impossible
    first, second, _features = x.shape or (OPEN,) * 3
    steps: Shape
    last: Shape
    if node.attrs.int("layout", 0):
        steps, last = (first, second, directions, hidden), (first, directions, hidden)
    else:
        steps, last = (first, directions, second, hidden), (directions, second, hidden)
    dtype = x.dtype or w.dtype
    return [Type(dtype, steps), Type(dtype, last), Type(dtype, last)]


@infers("Attention")
def attention(node: Node, q: Type, k: Type, v: Type, *_: Type) -> list[Type]:
    if q.shape is None or k.shape is None or v.shape is None:
        return [Type(q.dtype), Type(k.dtype), Type(v.dtype), Type(q.dtype)]
    batch, heads, queries, _width = _by_head(node, q.shape, "q_num_heads")
    _batch, groups, keys, key_width = _by_head(node, k.shape, "kv_num_heads")
    value_width = _by_head(node, v.shape, "kv_num_heads")[3]
    if (past := node.input("past_key")) is not None:
        keys = OPEN if past.shape is None else past.shape[2] + keys
    flat = (batch, queries, heads * value_width)
    return [
        Type(q.dtype, flat if len(q.shape) == 3 else (batch, heads, queries, value_width)),
        Type(k.dtype, (batch, groups, keys, key_width)),
        Type(v.dtype, (batch, groups, keys, value_width)),
        Type(q.dtype, (batch, heads, queries, keys)),
    ]


def _by_head(node: Node, shape: Shape, attribute: str) -> Shape:
    if len(shape) == 4:
        return shape
    batch, length, width = shape
    heads = node.attrs.int(attribute)
    return batch, heads, length, floordiv(width, heads)
