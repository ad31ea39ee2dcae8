"""Checks that hold for every pass and rule."""

import ast
import re
from pathlib import Path

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from graphmill.ir.fake_quantize import fake_quantize_schema
from graphmill.ir.schemas import PARAMETERS, qualified
from graphmill.passes import MatcherPass
from graphmill.passes.framework.registry import passes_in
from graphmill.passes.patterns.language import Op

TESTS = Path(__file__).parents[1]
OWN = passes_in("graphmill.passes")


@pytest.fixture(scope="module")
def test_text():
    return "\n".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("*.py"))


def test_patterns_name_real_operators_and_parameters():
    known = {}
    schemas = [*onnx.defs.get_all_schemas_with_history(), fake_quantize_schema()]
    schemas += [schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"]
    for schema in schemas:
        op = qualified(schema.domain, schema.name)
        known.setdefault(op, set(PARAMETERS.get(op, ()))).update(schema.attributes)
    faults = [
        (cls.type_info.name, op)
        for cls in OWN
        if issubclass(cls, MatcherPass)
        for part in cls.pattern.walk()
        if isinstance(part, Op)
        for op in part.ops
        if op not in known or not known[op].issuperset(part.parameters)
    ]
    assert not faults


def test_every_pass_has_a_docstring():
    assert not [cls.__name__ for cls in OWN if not cls.__doc__]


def test_every_pass_and_rule_is_tested(test_text):
    words = set(re.findall(r"[\w-]+", test_text))
    assert not [cls.__name__ for cls in OWN if not words & {cls.__name__, cls.type_info.name}]


def test_every_reason_to_decline_is_tested(test_text):
    reasons = {
        call.args[0].value
        for path in (TESTS.parent / "passes").rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(call, ast.Call)
        and getattr(call.func, "id", "") == "Decline"
        and isinstance(call.args[0], ast.Constant)
    }
    assert reasons
    assert not sorted(reason for reason in reasons if f'"{reason}"' not in test_text)
