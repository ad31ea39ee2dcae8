"""Judges what became of one of ONNX's test cases. It imports nothing of graphmill."""

from __future__ import annotations

import ctypes
import re
import warnings
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from fuzzing.judge import (
    HALF_RTOL,
    Fault,
    blame,
    check_interface,
    fits,
    layout_difference,
    ort,
    session,
)

_OLDER_OPSETS = (27, 24, 21)
_DRAWS = 16
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
_RANDOM |= {"RandomUniform", "RandomUniformLike"}


def runnable(case):
    """The case in a form for which onnxruntime gives the expected outputs, or None.

    A case has the newest opset of its operator, for which kernels come late. Where the same nodes
    are valid at an older one, that brings back optionals, quantization and random operators.
    """
    older = (case.at_opset(opset) for opset in _OLDER_OPSETS if opset < case.opset)
    for form in chain([case], older):
        with suppress(Fault):
            with blame("invalid"):
                onnx.checker.check_model(form.model, full_check=True)
            check_outputs(form, form.model)
            return form
    return None


def is_evaluated(case):
    """Whether ONNX's reference evaluator gives the expected outputs."""
    with suppress(Fault):
        check_outputs(case, case.model, in_reference)
        return True
    return False


def in_runtime(model):
    return partial(_run, session(model))


def in_reference(model):
    return partial(ReferenceEvaluator(model).run, None)


def check_form(case, result):
    """What holds even where onnxruntime cannot run the case."""
    with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        onnx.checker.check_model(case.model, full_check=True)
        with blame("invalid: fails the checker"):
            onnx.checker.check_model(result, full_check=True)
    check_interface(case.model, result)
    for port, want in zip(result.graph.output, case.expected, strict=True):
        if not fits(port.type.tensor_type, want) and port not in case.model.graph.output:
            raise Fault(f"changed: the declared shape of {port.name} is not {list(want.shape)}")


def check_outputs(case, result, load=in_runtime):
    is_random = _is_random(case)
    with blame("invalid: does not run"), warnings.catch_warnings(action="ignore"):
        run = load(result)
        draws = [run(case.feeds) for _ in range(_DRAWS if is_random else 1)]
    for port, want, got in zip(result.graph.output, case.expected, draws[0], strict=True):
        found = layout_difference(want, got) if is_random else _difference(case, want, got)
        if found:
            raise Fault(f"wrong: {port.name} {found}")
    if is_random and all(np.array_equal(draws[0][0], draw[0]) for draw in draws):
        raise Fault("wrong: a random result is the same on every run")


def _is_random(case):
    """The standard's values are then one draw of NumPy's, which no runtime repeats."""
    drops = "training_dropout" in case.name and "zero_ratio" not in case.name
    return drops or any(node.op_type in _RANDOM for node in case.model.graph.node)


def _difference(case, want, got):
    if type(want) is not type(got):
        return f"is a {type(got).__name__}, not a {type(want).__name__}"
    if want is None:
        return None
    if isinstance(want, list):
        if len(want) != len(got):
            return f"has {len(got)} items, not {len(want)}"
        found = (_difference(case, *pair) for pair in zip(want, got, strict=True))
        return next(filter(None, found), None)
    if found := layout_difference(want, got):
        return found
    if "float" in want.dtype.name:
        wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
        # The cases allow one unit of float16, which onnxruntime's own Attention exceeds.
        rtol = max(case.rtol, HALF_RTOL) if want.dtype == np.float16 else case.rtol
        same = np.isclose(wide_got, wide_want, rtol, case.atol, equal_nan=True)
    else:
        same = want == got
    if np.all(same):
        return None
    first = int(np.argmin(same))
    return f"has {got.flat[first]!s} at element {first}, not {want.flat[first]!s}"


def _run(runner, feeds):
    """bfloat16, float8 and the types of less than a byte pass only as raw memory."""
    if not any(_is_raw(port.type) for port in (*runner.get_inputs(), *runner.get_outputs())):
        return runner.run(None, feeds)
    values = {name: _to_value(array) for name, array in feeds.items()}
    return [_from_value(value) for value in runner.run_with_ort_values(None, values)]


def _is_raw(type_name):
    return bool(re.search(r"bfloat|float[468]e|int[24]\)", type_name))


def _to_value(array):
    tensor = onnx.numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert len(tensor.raw_data) == value.tensor_size_in_bytes()
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def _from_value(value):
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return onnx.numpy_helper.to_array(tensor)
