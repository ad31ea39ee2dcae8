"""Lookups in two tables as one. A table's column is a list of one of three types, or a tensor."""

from typing import TypeAlias, cast

from graphmill.ir import DType, Node, Tensor, Value
from graphmill.ir.attributes import AttrValue
from graphmill.passes import Decline, Match, op, p, rule

_Label: TypeAlias = str | float

_ENCODER = "ai.onnx.ml::LabelEncoder"
_SUFFIXES = {DType.STRING: "string", DType.INT64: "int64", DType.FLOAT: "float"}


@rule(op[_ENCODER](op[_ENCODER](p.x).named("inner").single_use()))
def merge_label_encoders(m: Match, x: Value, inner: Node) -> Value | Decline:
    """LabelEncoder(LabelEncoder(x)) -> LabelEncoder(x), with values and default looked up"""
    outer = m.root
    keys, (dtype, values) = _column(outer, "keys")[1], _column(outer, "values")
    # Runtimes and opsets differ on which of two equal keys wins, and on whether NaN is found.
    if len(set(keys)) < len(keys) or any(key != key for key in keys):
        return Decline("a key is repeated or NaN")
    table, fallback = dict(zip(keys, values, strict=False)), _default(outer)
    labels = [table.get(label, fallback) for label in _column(inner, "values")[1]]
    default = table.get(_default(inner), fallback)

    attrs: dict[str, AttrValue] = {k: v for k, v in inner.attrs.items() if k.startswith("keys_")}
    if "values_tensor" in outer.attrs:
        attrs["values_tensor"] = Tensor.of(labels, dtype)
        attrs["default_tensor"] = Tensor.of([default], dtype)
    else:
        attrs[f"values_{_SUFFIXES[dtype]}s"] = labels
        attrs[f"default_{_SUFFIXES[dtype]}"] = default
    return m.node(_ENCODER, x, **attrs).output


def _column(encoder: Node, name: str) -> tuple[DType, list[_Label]]:
    if tensor := encoder.attrs.get(f"{name}_tensor"):
        return tensor.dtype, tensor.array().ravel().tolist()
    for dtype, suffix in _SUFFIXES.items():
        if labels := encoder.attrs.get(f"{name}_{suffix}s"):
            return dtype, list(labels)
    raise Decline("no table of keys and values")  # The first version lists classes.


def _default(encoder: Node) -> _Label:
    suffix = _SUFFIXES.get(_column(encoder, "values")[0])
    if tensor := encoder.attrs.get("default_tensor"):
        return cast(_Label, tensor.array().item())
    if suffix and (attr := encoder.attrs.find(f"default_{suffix}")):
        return cast(_Label, attr.value)
    raise Decline("the default is not given")
