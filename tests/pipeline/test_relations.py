from dataclasses import dataclass, replace

import graphmill
from graphmill.passes import ModelPass, PassProperty, Relation, register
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
