"""ONNX's own test cases: each is a model with inputs and the outputs that the standard wants."""

from __future__ import annotations

import warnings
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnx


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    """Shared by all tests, so copy it before a change."""
    feeds: dict
    expected: list
    rtol: float
    atol: float

    @property
    def opset(self):
        """That of the standard domain, or 0."""
        return next((entry.version for entry in self.model.opset_import if not entry.domain), 0)

    def at_opset(self, opset):
        """The same nodes under another number. Nothing is converted."""
        model = copy(self.model)
        for entry in model.opset_import:
            entry.version = entry.version if entry.domain else opset
        return replace(self, model=model)

    def with_constants(self, first=0):
        """The tensor inputs from this position on become initializers."""
        model, feeds = copy(self.model), dict(self.feeds)
        for port in list(model.graph.input)[first:]:
            if port.type.HasField("tensor_type") and port.name in feeds:
                tensor = onnx.numpy_helper.from_array(feeds.pop(port.name), port.name)
                model.graph.initializer.append(tensor)
                model.graph.input.remove(port)
                model.ir_version = max(model.ir_version, 4)  # Before, each had to be an input.
        return replace(self, model=model, feeds=feeds)


@cache
def operator_cases():
    from onnx.backend.test.case import model, node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [*node.collect_testcases(), *model.collect_testcases()]
    return [_case(test) for test in tests if test.model is not None]  # The others are downloads.


def _case(test):
    inputs, outputs = test.data_sets[0]
    weights = {tensor.name for tensor in test.model.graph.initializer}
    names = [port.name for port in test.model.graph.input if port.name not in weights]
    feeds = dict(zip(names, map(_data, inputs), strict=True))
    name = test.name.removeprefix("test_")
    return Case(name, test.model, feeds, _data(list(outputs)), test.rtol, test.atol)


def _data(given):
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    if isinstance(given, list):
        return [_data(item) for item in given]
    if given is None:
        return None
    array = np.asarray(given)
    return array.astype(object) if array.dtype.kind == "U" else array
