"""The two tests that every rule has: that it fires, and that it leaves a near miss alone."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.printer

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import Array, Graph
from graphmill.passes import Manager, PassBase, PassContext
from graphmill.passes.framework.context import Record
from graphmill.runtime.relation import SAME_INTERFACE, Relation
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing.structure import same_structure
from graphmill.testing.text import DEFAULT_OPSET, parse_model, parse_proto

Samples = Sequence[Mapping[str, Array]]


def assert_rewrites(
    kind: type[PassBase],
    *,
    before: str,
    after: str,
    opset: int = DEFAULT_OPSET,
    samples: Samples = (),
    context: PassContext | None = None,
    **options: Any,
) -> Graph:
    """Check that a pass or rule turns `before` into `after`, and return the result.

    The result must pass the checker, give equal outputs in onnxruntime, and be a fixed point.
    Without `samples`, inputs are synthesized at two sizes. `options` go to the pass.
    """
    __tracebackhide__ = True
    source = parse_proto(before, opset=opset)
    model, expected = from_proto(source), parse_model(after, opset=opset)
    record = _run(kind, model, context, options)
    if not record.changed:
        raise AssertionError(f"{kind.type_info.name} did not fire: {_reasons(record)}")
    result = to_proto(model)
    if not same_structure(from_proto(result), expected):
        raise AssertionError(f"the result differs:\n{_diff(to_proto(expected), result)}")
    _assert_equal_outputs(source, result, samples, kind(**options).relation())
    if _run(kind, model, context, options).changed:
        raise AssertionError(f"a second run changes more:\n{_diff(result, to_proto(model))}")
    return model


def assert_unchanged(
    kind: type[PassBase],
    text: str,
    *,
    because: str | None = None,
    opset: int = DEFAULT_OPSET,
    samples: Samples = (),
    context: PassContext | None = None,
    **options: Any,
) -> None:
    """Check that the model runs, and that a pass or rule leaves it alone for this reason.

    Without `because`, the pattern must not match at all.
    """
    __tracebackhide__ = True
    source = parse_proto(text, opset=opset)
    _assert_equal_outputs(source, source, samples, SAME_INTERFACE)
    model = from_proto(source)
    untouched = to_proto(model)
    record = _run(kind, model, context, options)
    if record.changed or to_proto(model) != untouched:
        raise AssertionError(f"the model changed:\n{_diff(untouched, to_proto(model))}")
    reasons = _reasons(record)
    if (because not in reasons) if because else reasons:
        raise AssertionError(f"it declined for {reasons}, not {[because] if because else []}")


def _run(
    kind: type[PassBase], model: Graph, context: PassContext | None, options: dict[str, Any]
) -> Record:
    context = context or PassContext()
    manager = Manager()
    manager.register_pass(kind, **options)
    return context.recorder.record(manager.run_passes(model, context))


def _reasons(record: Record) -> list[str]:
    return [reason for reasons in record.declined.values() for reason in reasons]


def _assert_equal_outputs(
    source: onnx.ModelProto, result: onnx.ModelProto, samples: Samples, relation: Relation
) -> None:
    __tracebackhide__ = True
    onnx.checker.check_model(result, full_check=True)
    verdict = verify_protos(source, result, Settings(), samples, relation)
    if verdict.outcome is not Outcome.EQUAL:
        raise AssertionError(verdict.reason)


def _diff(expected: onnx.ModelProto, actual: onnx.ModelProto) -> str:
    left, right = (onnx.printer.to_text(model).splitlines() for model in (expected, actual))
    return "\n".join(difflib.unified_diff(left, right, "expected", "actual", lineterm="", n=99))
