"""The traps of float16 get float16 weights and stay correct."""

import math

import onnx
import pytest
from trap_files import TRAPS, load_trap
from trap_judge import judge

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import PassContext, Step

NAMES = ("fp16_overflow", "fp16_fixed_types", "add_tiny_epsilon")


@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_trap_is_correct_in_float16(name, optimized, measured):
    trap = load_trap(next(path for path in TRAPS if path.stem == name))
    model = from_proto(trap.model)
    context = PassContext(samples=tuple(trap.samples) if measured else ())
    if optimized:
        Step.of("common-optimizations").run(model, context)
    Step.of("convert-fp32-to-fp16").run(model, context)
    result = to_proto(model)

    judge(trap, result, rtol=0.02)
    weight = max(result.graph.initializer, key=lambda tensor: math.prod(tensor.dims))
    assert weight.data_type == onnx.TensorProto.FLOAT16


def test_a_fully_masked_row_keeps_its_mean():
    trap = load_trap(next(path for path in TRAPS if path.stem == "attention_near_miss"))
    model = from_proto(trap.model)
    Step.of("convert-fp32-to-fp16").run(model, PassContext())
    judge(trap, to_proto(model), rtol=0.02)
