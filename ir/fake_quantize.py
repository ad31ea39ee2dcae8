"""FakeQuantize, the one operator of the IR that ONNX lacks. No file ever holds it.

    k = round((clip(x, il, ih) - il) / (ih - il) * (levels - 1))
    y = ol + k * (oh - ol) / (levels - 1)

Where `il == ih`, `y` is `ol` if `x <= il`, else `oh`. The limits are float64 constants that
broadcast against `x` and vary along at most one axis. With `block_size` they are shaped like the
scale of a QuantizeLinear that has blocks on `axis`. With `to`, an integer type for `y`, the node
is a quantizer.
"""

from onnx.defs import OpSchema

INTERNAL_DOMAIN = "graphmill"
"""Every model has version 1 of it, without importing it."""
FAKE_QUANTIZE = f"{INTERNAL_DOMAIN}::FakeQuantize"

_FLOATS = ["float", "float16", "bfloat16", "double"]
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32)]


def fake_quantize_schema() -> OpSchema:
    port, integer = OpSchema.FormalParameter, OpSchema.AttrType.INT
    types = {"T": _FLOATS, "L": ["double"], "Y": _FLOATS + _INTEGERS}
    return OpSchema(
        "FakeQuantize",
        INTERNAL_DOMAIN,
        1,
        inputs=[port("x", "T"), *(port(name, "L") for name in ("il", "ih", "ol", "oh"))],
        outputs=[port("y", "Y")],
        type_constraints=[
            (name, [f"tensor({dtype})" for dtype in dtypes], "") for name, dtypes in types.items()
        ],
        attributes=[
            OpSchema.Attribute(name, integer, "", required=name == "levels")
            for name in ("levels", "axis", "block_size", "to")
        ],
    )
