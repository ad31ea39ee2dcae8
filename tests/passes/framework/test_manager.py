from dataclasses import dataclass, field

import pytest

from graphmill.ir import DType, Tensor
from graphmill.passes import (
    Composite,
    GraphRewrite,
    Manager,
    ModelPass,
    PassConfig,
    PassContext,
    PassProperty,
    PostconditionError,
    Step,
)
from graphmill.passes.layout.transposes import merge_transposes
from graphmill.passes.layout.views import merge_views
from graphmill.testing import parse_model

TRANSPOSES = """g (float[N,3] x) => (float[N,3] y) {
    ["a"] a = Transpose(x)
    ["b"] b = Transpose(a)
    y = Relu(b)
}"""


@dataclass
class Log(ModelPass):
    lines: list = field(default_factory=list)
    word: str = "ran"
    changes: bool = False

    def run_on_model(self, model):
        self.lines.append(self.word)
        return self.changes


class OtherLog(Log):
    pass


class Corrupt(ModelPass):
    def run_on_model(self, model):
        model.nodes()[-1].set_input(0, model.constant(Tensor.of(["text"], DType.STRING)))
        return True


class Merges(GraphRewrite):
    def __init__(self):
        self.add_matcher(merge_views)
        self.add_matcher(merge_transposes, enabled=False)


class Outer(Composite):
    def steps(self):
        return [Step.of(GraphRewrite, rules=["merge-transposes"])]


def ops(model):
    return [node.op for node in model.nodes()]


def run(*kinds, configure=lambda config: None, text=TRANSPOSES):
    manager, model = Manager(), parse_model(text)
    for kind in kinds:
        manager.register_pass(kind)
    configure(manager.get_pass_config())
    manager.run_passes(model)
    return model


def test_passes_run_in_order_and_report_change():
    lines, manager = [], Manager()
    manager.register_pass(Log, lines, word="first")
    assert not manager.run_passes(parse_model(TRANSPOSES))
    manager.register_pass(Log, lines, word="second", changes=True)
    assert manager.run_passes(parse_model(TRANSPOSES))
    assert lines == ["first", "first", "second"]


@pytest.mark.parametrize("enable", ["never", "before", "after"])
def test_enable_beats_disabled_by_default(enable):
    lines, manager = [], Manager()
    if enable == "before":
        manager.get_pass_config().enable(Log)
    manager.register_pass(Log, lines, enabled=False)
    manager.register_pass(OtherLog, lines, word="other")
    if enable == "after":
        manager.get_pass_config().enable(Log)
    manager.run_passes(parse_model(TRANSPOSES))
    assert lines == (["other"] if enable == "never" else ["ran", "other"])


def test_a_type_is_unset_enabled_or_disabled_and_the_last_call_wins():
    config = PassConfig()
    assert not config.is_enabled("merge-views") and not config.is_disabled(merge_views)
    config.enable("merge_views")
    config.disable(merge_views)
    assert config.is_disabled("merge-views") and not config.is_enabled(merge_views)
    config.enable(merge_views)
    assert config.is_enabled(merge_views)


def test_a_lone_rule_runs():
    assert ops(run(merge_transposes)) == ["Relu"]


def test_what_a_group_disables_carries_over_unless_enabled():
    assert len(ops(run(Merges))) == 3
    assert ops(run(Merges, configure=lambda c: c.enable(merge_transposes))) == ["Relu"]


def test_one_config_governs_every_depth():
    assert ops(run(Outer)) == ["Relu"]
    assert len(ops(run(Outer, configure=lambda c: c.disable("merge-transposes")))) == 3
    assert len(ops(run(Outer, configure=lambda c: c.disable("graph-rewrite")))) == 3


def test_a_callback_protects_nodes():
    def protect_b(config):
        config.set_callback(lambda node: node.name == "b")

    assert len(ops(run(Outer, configure=protect_b))) == 3


def test_a_passes_own_callback_replaces_the_global_one():
    def configure(config):
        config.set_callback(lambda node: True)
        config.set_callback(lambda node: False, merge_transposes)

    assert ops(run(merge_transposes, configure=configure)) == ["Relu"]


def test_aliases_work_in_both_directions():
    class Old(ModelPass):
        def run_on_function(self, model):
            return "old"

        def m_transformation_callback(self, node):
            return True

    assert Old().run_on_model(None) == "old"
    assert Old().transformation_callback(None)
    assert Log(changes=True).run_on_function(None)


def test_names_and_type_info():
    class ConvertFP32ToHalf(Log, version=3):
        pass

    info = ConvertFP32ToHalf.get_type_info()
    assert (info.name, info.version, info.parent.name) == ("convert-fp32-to-half", 3, "log")
    instance = ConvertFP32ToHalf()
    instance.set_name("mine")
    assert (instance.get_name(), instance.type_info) == ("mine", info)


def test_a_pass_for_static_shapes_is_skipped_with_a_note():
    class Static(Log):
        properties = PassProperty.REQUIRE_STATIC_SHAPE | PassProperty.WRITES_FILES

    manager, context = Manager(), PassContext()
    static = manager.register_pass(Static)
    assert static.get_property(Static.properties)
    assert not static.get_property(Static.properties | PassProperty.CHANGES_INTERFACE)
    manager.run_passes(parse_model(TRANSPOSES), context)
    assert static.lines == []
    assert context.recorder.notes == ["static is skipped: the model has dynamic shapes"]
    manager.run_passes(parse_model(TRANSPOSES.replace("N,", "2,")))
    assert static.lines == ["ran"]


def test_validation_names_the_pass_and_can_be_switched_off():
    with pytest.raises(PostconditionError, match=r"corrupt: .*string"):
        run(Corrupt)
    manager = Manager()
    manager.register_pass(Corrupt)
    manager.set_per_pass_validation(False)
    assert manager.run_passes(parse_model(TRANSPOSES))


def test_a_pass_adds_its_own_postconditions():
    class Strict(Log):
        def postconditions(self, model):
            super().postconditions(model)
            raise PostconditionError(self.name, ["a Transpose is left"])

    manager = Manager()
    manager.register_pass(Strict, changes=True)
    with pytest.raises(PostconditionError, match="a Transpose is left"):
        manager.run_passes(parse_model(TRANSPOSES))


def test_visualization_draws_the_graph_after_each_pass(tmp_path):
    manager = Manager()
    manager.register_pass(Log)
    manager.register_pass(merge_transposes)
    manager.set_pass_visualization(True, tmp_path)
    manager.run_passes(parse_model(TRANSPOSES), PassContext(model_name="net"))
    assert "Transpose" in (tmp_path / "net_000_log.dot").read_text()
    assert "Transpose" not in (tmp_path / "net_001_merge-transposes.dot").read_text()
