"""The names behind the numbers of both formats."""

from circle_schema.v0_10 import circle

from graphmill.ir.dtypes import DType


def _names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


OPERATORS = _names(circle.BuiltinOperator.BuiltinOperator)
OPTIONS = _names(circle.BuiltinOptions.BuiltinOptions)
CIRCLE_TYPES = _names(circle.TensorType.TensorType)
TFLITE_TYPES = {number: name for number, name in CIRCLE_TYPES.items() if number >= 0} | {
    19: "INT2",
    20: "UINT4",
    21: "FLOAT8_E4M3FN",
    22: "FLOAT8_E5M2",
}
CIRCLE_DETAILS = _names(circle.QuantizationDetails.QuantizationDetails)
TFLITE_DETAILS = {
    0: "NONE",
    1: "CustomQuantization",
    2: "BlockwiseQuantization",
    3: "MultiAxisQuantization",
}

DTYPES = {
    "FLOAT16": DType.FLOAT16,
    "BFLOAT16": DType.BFLOAT16,
    "FLOAT32": DType.FLOAT,
    "FLOAT64": DType.DOUBLE,
    "BOOL": DType.BOOL,
    **{name: DType[name] for bits in (4, 8, 16, 32, 64) for name in (f"INT{bits}", f"UINT{bits}")},
}
"""The tensor types that can be imported."""
