"""A check for decompositions whose results are too long to spell out."""

import onnx

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir.census import count_operators
from graphmill.passes import Manager
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing.text import parse_proto


def assert_written_out(rule, text):
    """The rule fires and keeps the results. Returns the counts of the operators that it leaves."""
    source = parse_proto(text)
    model, manager = from_proto(source), Manager()
    manager.register_pass(rule)
    assert manager.run_passes(model)
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    verdict = verify_protos(source, result, Settings())
    assert verdict.outcome is Outcome.EQUAL, verdict.reason
    return count_operators(model)
