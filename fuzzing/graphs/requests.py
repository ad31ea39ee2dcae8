"""The options that demand something of the result, and that a model may be refused for."""

from __future__ import annotations

from typing import Any

import onnx

from fuzzing.graphs.exporting import bodies_of, walk
from fuzzing.graphs.rewriters import default_pipeline
from fuzzing.judge import Fault
from graphmill.passes import find_pass


def may_refuse(options: dict[str, Any]) -> bool:
    return bool(options.keys() & {"opset", "max_ir_version", "avoid_ops"})


def ends_with_one_pass(options: dict[str, Any]) -> bool:
    """Such a pass runs once and may leave more to do, so a second run only has to be right."""
    return bool(
        options.keys() & {"max_ir_version", "avoid_ops", "keep"}
        or any(name in options.get("passes", "") for name in ("low-precision", "quantization"))
        or set(map(find_pass, options.get("enable", ()))) - default_pipeline()
    )


def check_requests(options: dict[str, Any], result: onnx.ModelProto) -> None:
    opset = next(entry.version for entry in result.opset_import if not entry.domain)
    if opset != options.get("opset", opset):
        raise Fault(f"ignored: the opset is {opset}")
    if result.ir_version > options.get("max_ir_version", result.ir_version):
        raise Fault(f"ignored: the IR version is {result.ir_version}")
    nodes = [node for owner in (result.graph, *result.functions) for node in walk(owner.node)]
    if left := sorted({node.op_type for node in nodes} & set(options.get("avoid_ops", ()))):
        raise Fault(f"ignored: {left[0]} is not avoided")
    names = {name for node in nodes for name in node.output}
    names |= {t.name for graph in (result.graph, *bodies_of(nodes)) for t in graph.initializer}
    if lost := sorted(set(options.get("keep", ())) - names):
        raise Fault(f"ignored: {lost[0]} is not kept")
