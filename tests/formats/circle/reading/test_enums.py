"""TFLite files are read with Circle's schema, which holds only while the two agree."""

import pytest
from ai_edge_litert import schema_py_generated as litert
from circle_schema.v0_10 import circle

from graphmill.formats.circle.reading import enums
from graphmill.formats.circle.reading.options import options_type


def names(enum):
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def test_tensor_types_and_kinds_of_quantization():
    assert names(litert.TensorType) == enums.TFLITE_TYPES
    assert names(litert.QuantizationDetails) == enums.TFLITE_DETAILS


def test_operator_codes():
    shared = {code: name for code, name in enums.OPERATORS.items() if code >= 0}
    assert shared.items() <= names(litert.BuiltinOperator).items()


@pytest.mark.parametrize(
    "enum",
    [
        "ActivationFunctionType",
        "BuiltinOptions",
        "DimensionType",
        "FullyConnectedOptionsWeightsFormat",
        "MirrorPadMode",
        "Padding",
        "SparseIndexVector",
    ],
)
def test_circle_extends_the_enum(enum):
    ours = names(getattr(getattr(circle, enum), enum))
    assert names(getattr(litert, enum)).items() <= ours.items()


def test_options_have_the_same_fields_and_defaults():
    different = set()
    for name in set(names(litert.BuiltinOptions).values()) - {"NONE"}:
        ours, theirs = getattr(getattr(circle, name), f"{name}T"), getattr(litert, f"{name}T")
        if list(vars(ours()).items()) != list(vars(theirs()).items()):
            different.add(name)
    assert different == {"BatchMatMulOptions", "FullyConnectedOptions"}


def test_every_options_table_belongs_to_an_operator():
    used = {options_type(name) for name in enums.OPERATORS.values()}
    assert set(enums.OPTIONS.values()) - used == {"NONE"}
