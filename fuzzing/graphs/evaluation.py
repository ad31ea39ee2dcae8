"""Running each node as it is written, which tells whether it is valid and what it computes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzzing.graphs.exclusions import refuse_accidents, refuse_traps
from fuzzing.graphs.values import Misfit, Value, onnx_type
from fuzzing.judge import session

SAMPLES = 2
MAX_ELEMENTS = 20_000

Result = tuple[np.dtype[Any], tuple[Any, ...], tuple[str, ...]]
"""The element type, what each sample gives, and the containers."""


def is_exotic(dtype: np.dtype[Any]) -> bool:
    """Whether it cannot pass between NumPy and onnxruntime, like bfloat16 or int4."""
    return onnx_type(dtype) >= TensorProto.BFLOAT16


def names_read(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    """What these nodes and their bodies take from outside."""
    defined = {"", *(name for node in nodes for name in node.output)}
    for node in nodes:
        names = list(node.input)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            own = {entry.name for entries in (body.input, body.initializer) for entry in entries}
            names += [name for name in names_read(body.node) if name not in own]
        yield from (name for name in names if name not in defined)


def evaluate(node: onnx.NodeProto, reads: Sequence[Value], empty: onnx.ModelProto) -> list[Result]:
    """`empty` has the versions and the functions, and is filled in."""
    refuse_traps(node, reads)
    refuse_accidents(node, reads)
    graph = empty.graph
    feeds: list[dict[str, Any]] = [{} for _ in range(SAMPLES)]
    for value in reads:
        _provide(value, graph, feeds)
    graph.node.append(node)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
    try:
        runner = session(empty)
        types = [_parse_type(output.type) for output in runner.get_outputs()]
        for output, (dtype, _) in zip(graph.output, types, strict=True):
            if is_exotic(dtype):
                graph.node.append(_cast(output.name, f"{output.name}_wide", TensorProto.FLOAT))
                output.name += "_wide"
        if len(graph.node) > 1:
            runner = session(empty)
        runs = [runner.run(None, feed) for feed in feeds]
    except Exception as error:
        raise Misfit(f"{node.op_type}: {' '.join(str(error).split())[-160:]}") from None
    results = []
    for (dtype, containers), samples in zip(types, zip(*runs, strict=True), strict=True):
        if not containers:
            if len({sample.ndim for sample in samples}) > 1:
                raise Misfit(f"{node.op_type}: the rank differs between the samples")
            if max(sample.size for sample in samples) > MAX_ELEMENTS:
                raise Misfit(f"{node.op_type}: the result is too large")
        results.append((dtype, samples, containers))
    return results


def _provide(value: Value, graph: onnx.GraphProto, feeds: list[dict[str, Any]]) -> None:
    if value.is_constant:
        graph.initializer.append(numpy_helper.from_array(value.samples[0], value.name))
        return
    info = value.info(None if value.containers else value.shape)
    if is_exotic(value.dtype):
        info.name, info.type.tensor_type.elem_type = f"{value.name}_wide", TensorProto.FLOAT
        graph.node.append(_cast(info.name, value.name, onnx_type(value.dtype)))
    graph.input.append(info)
    for feed, sample in zip(feeds, value.samples, strict=True):
        feed[info.name] = sample


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)


def _parse_type(text: str) -> tuple[np.dtype[Any], tuple[str, ...]]:
    """From onnxruntime's spelling, such as `seq(tensor(float))`."""
    *containers, _, element = re.findall(r"\w+", text)
    number = TensorProto.DataType.Value(element.upper())
    return helper.tensor_dtype_to_np_dtype(number), tuple(containers)
