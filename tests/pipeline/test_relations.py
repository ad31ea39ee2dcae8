from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.passes import ModelPass, PassProperty, Relation, Run, register
from graphmill.runtime.relation import Chain
from graphmill.runtime.verification import Outcome, Settings, verify, verify_protos
from graphmill.testing import parse_proto

MODEL = parse_proto("g (float[N] x) => (float[N] y) { y = Tanh(x) }")


@dataclass
class Renaming(Relation):
    old: str
    new: str

    def interface(self, before):
        return replace(before, inputs=(replace(before.inputs[0], name=self.new),))

    def feed(self, sample, outputs):
        return {self.new: sample[self.old]}


@register
@dataclass(kw_only=True)
class DemoRename(ModelPass):
    old: str
    new: str
    properties = PassProperty.CHANGES_INTERFACE

    def run_on_model(self, model):
        model.inputs[0].name = self.new
        return True

    def relation(self):
        return Renaming(self.old, self.new)


@register
class DemoSecretRename(DemoRename):
    properties = PassProperty.NONE


def test_changes_of_the_interface_are_verified_through_their_relations():
    passes = "demo-rename:old=x:new=a,demo-rename:old=a:new=b"
    optimized, result = graphmill.optimize_model(MODEL, passes=passes)
    assert (optimized.graph.input[0].name, result.status) == ("b", "verified")


def test_a_pass_that_does_not_own_up_to_its_change_is_left_out():
    optimized, result = graphmill.optimize_model(MODEL, passes="demo-secret-rename:old=x:new=a")
    assert (optimized.graph.input[0].name, result.disabled_rules) == ("x", ["demo-secret-rename"])
    assert result.warnings[0].startswith('input "x" is gone')


@dataclass
class Resized(Relation):
    size: int = 0

    def bind_result(self, result):
        return replace(self, size=result.input_ports[0].declared.dims[0])

    def interface(self, before):
        [x] = before.inputs
        return replace(
            before, inputs=(replace(x, declared=replace(x.declared, dims=(self.size,))),)
        )


class Stacking(Resized):
    def record(self, runs, source):
        samples = [{"x": runs[0].sample["x"] + row} for row in range(self.size // 2)]
        return [Run("a row", sample, source(sample)) for sample in samples]

    def convert(self, runs):
        x = np.concatenate([run.sample["x"] for run in runs])
        return [Run("the rows", {"x": x}, {"y": np.concatenate([r.outputs["y"] for r in runs])})]


class Stepping(Resized):
    def drive(self, result):
        def stream(sample):
            steps = sample["x"].reshape(-1, self.size)
            return {"y": np.concatenate([result({"x": step})["y"] for step in steps])}

        return stream


def sized(size, op="Tanh"):
    return parse_proto(f"g (float[{size}] x) => (float[{size}] y) {{ y = {op}(x) }}")


@pytest.mark.parametrize(
    ("relation", "size"),
    [(Stacking(), 6), (Stepping(), 1), (Chain([Stepping(), Renaming("x", "x")]), 1)],
)
@pytest.mark.parametrize(("op", "outcome"), [("Tanh", Outcome.EQUAL), ("Sin", Outcome.DIFFERENT)])
def test_a_relation_says_how_the_result_is_run(relation, size, op, outcome):
    assert verify_protos(sized(2), sized(size, op), Settings(), (), relation).outcome is outcome


def test_the_runs_that_a_relation_asks_for_are_cached(tmp_path):
    source, result, cache = tmp_path / "source.onnx", tmp_path / "result.onnx", tmp_path / "cache"
    onnx.save(sized(6), result)
    for op in ("Tanh", "Sin"):  # The second source is never run, since its digest is the first's.
        onnx.save(sized(2, op), source)
        verdict = verify(
            source, result, Settings(), cache=cache, source_digest="d", relation=Stacking()
        )
        assert verdict.outcome is Outcome.EQUAL
