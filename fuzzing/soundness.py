"""Checking inferred types against what onnxruntime computes."""

import os
import re

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime

from graphmill.formats.onnx import to_proto
from graphmill.ir import Const, DType, Expr

_SYMBOL = re.compile(r"[A-Za-z_]\w*\b(?!\()")


class DoesNotRun(Exception):
    """The runtime rejects the model or its inputs, so there is nothing to compare."""


def _sliced(size, start, end, step):
    return len(range(size)[max(start, -size) : end : step])


_CALLS = {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
    "slice": _sliced,
    "windows": lambda slack, stride: int(slack / stride) + 1,
    "scale": lambda size, above, below: int(np.float32(size) * np.float32(above / below)),
}


def evaluate(dim, sizes):
    """A dimension's number, given those of its plain symbols."""
    return eval(_SYMBOL.sub(lambda name: str(sizes[name[0]]), str(dim)), dict(_CALLS))


class Soundness:
    """Runs a model with every value of its main graph as an output, and compares their types."""

    def __init__(self, model, proto=None):
        """`proto` is what runs, by default the model as it is now. It is modified."""
        proto = proto or to_proto(model)
        computed = [value for node in model.nodes() for value in node.outputs]
        self.inputs = model.inputs
        self.values = [value for value in computed if value.name and not isinstance(value, Const)]
        # Recorded shapes would only make the runtime reuse buffers wrongly, or refuse the model.
        del proto.graph.value_info[:], proto.graph.output[:]
        proto.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in self.values)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        try:
            self.session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        except Exception as error:
            raise DoesNotRun(str(error)) from error

    def faults(self, feeds):
        """One line for each value whose type is false on this run."""
        try:
            results = self.session.run(None, feeds)
        except Exception as error:
            raise DoesNotRun(str(error)) from error
        seen = [(value, feeds[value.name]) for value in self.inputs if value.name in feeds]
        seen += zip(self.values, results, strict=True)
        claims = [
            (value, dim, actual)
            for value, result in seen
            for dim, actual in _claims(value.type, result)
        ]
        sizes = {}
        for _, dim, actual in claims:
            if isinstance(dim, Expr) and str(dim).isidentifier():
                sizes.setdefault(str(dim), actual)
        faults = {}
        for value, dim, actual in claims:
            expected = dim
            if isinstance(dim, Expr):
                known = dim.variables <= sizes.keys()
                expected = evaluate(dim, sizes) if known else sizes.setdefault(str(dim), actual)
            if expected != actual or (isinstance(dim, Expr) and sizes.get(str(dim), 0) < 0):
                faults.setdefault(value, f"{value!r}: {dim} should be {expected}, but is {actual}")
        return list(faults.values())


def _claims(type, result):
    """Pairs of what the type says and what the run gave."""
    if result is None:
        return
    if isinstance(result, list | dict):
        if type.dtype:
            yield True, bool(type.containers)
        for item in result if isinstance(result, list) else ():
            if isinstance(item, np.ndarray):
                yield from _tensor_claims(type, item)
    else:
        yield False, "sequence" in type.containers
        yield from _tensor_claims(type, np.asarray(result))


def _tensor_claims(type, array):
    # The runtime hands out types that NumPy lacks as plain integers.
    if type.dtype and type.dtype < DType.BFLOAT16:
        yield type.dtype.name, DType.of(array.dtype).name
    if type.shape is not None:
        yield f"rank {len(type.shape)}", f"rank {array.ndim}"
        pairs = zip(type.shape, array.shape, strict=False)
        yield from (pair for pair in pairs if not (type.containers and str(pair[0]) == "?"))
    if type.elements is not None:
        yield len(type.elements), array.size
        pairs = zip(type.elements, map(int, array.flat), strict=False)
        yield from (pair for pair in pairs if pair[0] is not None)
