"""ONNX's operator schemas, in the form that the IR asks for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import onnx

from graphmill.ir.attributes import Attr, AttrKind, AttrValue
from graphmill.ir.fake_quantize import FAKE_QUANTIZE, fake_quantize_schema

KNOWN_OPSETS = range(7, 29)
"""Those that inference and the rules are written for, and that onnxruntime runs. Before adding one,
read what it changes: a step that only adds to an operator's schema is taken to keep its meaning,
unless it has a converter."""
NEWEST_OPSET = onnx.defs.onnx_opset_version()
"""The last that the installed onnx defines."""

RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
COMMUTATIVE_OPS = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
    | {"Max", "Min", "Sum", "Mean"}
)
BROADCASTING_OPS = COMMUTATIVE_OPS | frozenset(
    {"Sub", "Div", "Pow", "Mod", "BitShift", "PRelu", "Where"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
"""Elementwise operators whose inputs broadcast against each other."""
UNARY_OPS = frozenset(
    {"Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"}
    | {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"}
    | {"Atanh", "Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "Selu", "Gelu", "Mish"}
    | {"Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Softplus", "Softsign", "Shrink", "Clip"}
    | {"Not", "BitwiseNot", "IsInf", "IsNaN", "Cast", "CastLike", "Identity"}
)
"""Elementwise operators on their first input. Any other input is a setting."""
REDUCE_OPS = frozenset(
    f"Reduce{kind}"
    for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905
)
VIEW_OPS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""They give their first input another shape, and keep its elements in order."""

PARAMETERS: dict[str, tuple[str, ...]] = {
    "Clip": ("min", "max"),
    "DFT": ("axis",),
    "Dropout": ("ratio", "training_mode"),
    "Pad": ("pads", "value", "axes"),
    "Resize": ("roi", "scales", "sizes"),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
    **dict.fromkeys(REDUCE_OPS, ("axes",)),
}
"""Settings that are an attribute or an input, or stand at another input, depending on the opset."""

_PARAMETER_OF_INPUT = {"constant_value": "value", "K": "k"}


@dataclass(frozen=True)
class Schema:
    onnx: onnx.defs.OpSchema
    since: int
    input_index: dict[str, int]
    """The position of each input by name. Parameters go by their names in `PARAMETERS`."""
    attribute_kinds: dict[str, AttrKind]
    defaults: dict[str, Attr]


def qualified(domain: str, op_type: str) -> str:
    """`Relu` for a standard operator and `domain::Relu` for any other, so none is mistaken."""
    return op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"


@cache
def operator_name(domain: str, op_type: str, opset: int) -> str:
    """The qualified name, or such as `Add-6` for a version that none of the known opsets has.

    That Add broadcasts by an attribute, and `Gemm-29` takes any rank. Under a name of its own, each
    passes through like a custom operator.
    """
    op = qualified(domain, op_type)
    if op != op_type or opset in KNOWN_OPSETS or (schema := find_schema(op, opset)) is None:
        return op
    if opset > NEWEST_OPSET:
        return f"{op}-{opset}"
    known = find_schema(op, min(max(opset, KNOWN_OPSETS[0]), KNOWN_OPSETS[-1]))
    return op if known is None or known.since == schema.since else f"{op}-{schema.since}"


@cache
def find_schema(op: str, version: int) -> Schema | None:
    """The schema of a qualified operator at a version of its domain, if ONNX has one."""
    domain, _, op_type = op.rpartition("::")
    try:
        if op == FAKE_QUANTIZE:
            schema = fake_quantize_schema()
        else:
            schema = onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None
    attributes = schema.attributes
    return Schema(
        onnx=schema,
        since=schema.since_version,
        input_index={
            _PARAMETER_OF_INPUT.get(port.name, port.name): index
            for index, port in enumerate(schema.inputs)
        },
        attribute_kinds={name: _kind(spec) for name, spec in attributes.items()},
        defaults={
            name: Attr.of(_default(spec.default_value), _kind(spec))
            for name, spec in attributes.items()
            if spec.default_value.type
        },
    )


def _kind(spec: onnx.defs.OpSchema.Attribute) -> AttrKind:
    return AttrKind[str(spec.type).rpartition(".")[2]]


def _default(proto: onnx.AttributeProto) -> AttrValue:
    value = onnx.helper.get_attribute_value(proto)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
