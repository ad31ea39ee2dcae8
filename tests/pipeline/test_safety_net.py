import os
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import wrong_rules  # noqa: F401
from builds import SUPPORT, finish, start_optimize
from small_models import save_small_model, small_model

import graphmill
from graphmill.ir import Node
from graphmill.passes import ModelPass, PassProperty, register
from graphmill.pipeline import safety_net
from graphmill.runtime import reference

RULES = "wrong-negation,right-atan,wrong-cosh,wrong-softsign,wrong-crash,wrong-cycle,wrong-graph"
GROUP = f"{{name: graph-rewrite, options: {{rules: [{RULES}]}}}}"
PASSES = f"fixed-point:passes=[{GROUP},simplify,eliminate-dead-code],validate"


def optimize(body, passes=PASSES, **options):
    model, result = graphmill.optimize_model(small_model(body), passes=passes, **options)
    return [node.op_type for node in model.graph.node], result


@register
@dataclass(kw_only=True)
class DemoNegate(ModelPass):
    def run_on_model(self, model):
        last = model.nodes()[-1]
        model.insert(negated := Node(model, "Neg", last.inputs[:1], outputs=["n"]), last)
        model.replace(last, negated.outputs, by=self)
        return True


@register
class DemoEssentialNegate(DemoNegate):
    properties = PassProperty.ESSENTIAL


def test_a_wrong_rule_is_named_and_left_out_and_the_others_stay():
    ops, result = optimize("a = Identity(x) y = Cosh(a)")
    assert (ops, result.status, result.disabled_rules) == (["Cosh"], "verified", ["wrong-cosh"])
    [warning] = result.warnings
    assert warning.startswith('"y" differs by ')
    assert warning.endswith(
        "after rule wrong-cosh of pass graph-rewrite; published without that rule"
    )
    assert "wrong-cosh" not in result.rules


def test_the_rule_that_only_prepares_the_fault_is_not_blamed():
    _, result = optimize("n = Neg(x) a = Atan(n) y = Abs(a)")
    assert result.disabled_rules == ["wrong-negation"]
    assert result.rules["right-atan"].fired == 1


def test_a_rule_that_fires_in_a_later_round_is_found():
    ops, result = optimize("a = Softsign(x) b = Identity(a) y = Softsign(b)")
    assert (ops, result.disabled_rules) == (["Softsign"] * 2, ["wrong-softsign"])


def test_several_rules_are_found_in_turn_and_the_source_runs_once(monkeypatch):
    body = "a = Softsign(x) b = Softsign(a) y = Cosh(b)"
    record, records = reference.Reference._record, []
    monkeypatch.setattr(reference.Reference, "_record", lambda *a: records.append(1) or record(*a))
    assert optimize(body)[1].disabled_rules == ["wrong-softsign", "wrong-cosh"]
    assert len(records) == 1
    monkeypatch.setattr(safety_net, "MAX_DISABLED", 1)
    with pytest.raises(graphmill.ModelError, match=r"differs by .* even without wrong-softsign"):
        optimize(body)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("op", "rule", "words"),
    [
        ("Asinh", "wrong-crash", "raises KeyError ('oops') in rule"),
        ("Softplus", "wrong-cycle", "undo each other for ever in rule"),
        ("Selu", "wrong-graph", "the graph is invalid"),
    ],
)
def test_a_rule_that_breaks_the_build_is_survived(op, rule, words, verify):
    ops, result = optimize(f"a = {op}(x) b = Tanh(a) y = Identity(b)", verify=verify)
    assert (ops, result.disabled_rules) == ([op, "Tanh"], [rule])
    assert words in result.warnings[0] and rule in result.warnings[0]


def test_an_enabled_rule_is_switched_off_too():
    _, result = optimize("y = Cosh(x)", None, enable="wrong_cosh")
    assert result.disabled_rules == ["wrong-cosh"]


def test_a_model_pass_is_left_out_whole():
    ops, result = optimize("a = Identity(x) y = Tanh(a)", "simplify,demo-negate")
    assert (ops, result.disabled_rules) == (["Tanh"], ["demo-negate"])
    assert result.warnings[0].endswith("after pass demo-negate; published without that pass")


@pytest.mark.parametrize("passes", ["simplify,demo-essential-negate", "demo-essential-negate"])
def test_an_essential_pass_is_never_left_out(passes):
    with pytest.raises(graphmill.ModelError, match=r'^"y" differs by [^,]*$'):
        optimize("a = Identity(x) y = Tanh(a)", passes)


def test_what_the_user_asked_for_is_still_done():
    options = {"dim": "N=2", "outputs": "c", "keep": "a", "opset": 13, "enable": "wrong-cosh"}
    source = small_model("a = Identity(x) b = HardSwish(a) c = Cosh(b) y = Relu(c)")
    model, result = graphmill.optimize_model(source, **options)
    assert (result.status, result.disabled_rules) == ("verified", ["wrong-cosh"])
    assert model.opset_import[0].version == 13
    assert ["a"] in [node.output for node in model.graph.node]
    assert onnx.printer.to_text(model.graph).startswith("g (float[2,3] x) => (float[2,3] c)")


@pytest.mark.slow
def test_prefect_does_the_same_and_a_rerun_still_warns(tmp_path):
    save_small_model(tmp_path / "zoo/m.onnx", "a = Asinh(x) b = Identity(a) y = Cosh(b)")
    info = tmp_path / "more/wrong-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: wrong\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphmill.plugins]\nwrong = wrong_rules\n")
    path = os.pathsep.join([str(info.parent), str(SUPPORT)])

    def build(*flags, destination="out"):
        process = start_optimize(tmp_path, *flags, destination=destination, PYTHONPATH=path)
        status, models, errors = finish(process)
        assert status == 0 and "Traceback" not in errors, errors
        return models["m"]

    first, again, direct = build(), build(), build("--direct", destination="direct")
    assert [model["status"] for model in (first, again)] == ["verified", "up-to-date"]
    assert first["disabled_rules"] == again["disabled_rules"] == ["wrong-crash", "wrong-cosh"]
    assert first["warnings"] == again["warnings"] == direct["warnings"]
    assert "after rule wrong-cosh of pass plugin-rules; published without" in first["warnings"][1]
    assert (tmp_path / "out/m.onnx").read_bytes() == (tmp_path / "direct/m.onnx").read_bytes()
    log, sample = (tmp_path / "out" / line.rpartition(" ")[2] for line in first["warnings"])
    assert "in wrong_crash" in log.read_text()
    assert np.load(sample)["x"].shape[1] == 3
