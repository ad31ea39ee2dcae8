from dataclasses import dataclass, field

import pytest

from graphmill.formats.onnx import to_proto
from graphmill.passes import (
    CommonOptimizations,
    Manager,
    ModelPass,
    PassContext,
    PassSpecError,
    register,
)
from graphmill.passes.framework.catalogue import catalogue
from graphmill.passes.framework.steps import parse_steps
from graphmill.pipeline.recipe import make_recipe
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.testing import parse_model


@register
@dataclass(kw_only=True)
class DemoOptions(ModelPass):
    """Takes options of every kind."""

    count: int = 1
    """How many
    times."""
    on: bool = False
    skip: tuple[str, ...] = ()
    pairs: dict[str, str] = field(default_factory=dict)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("demo-options:count=3:on=true", DemoOptions(count=3, on=True)),
        (" DemoOptions : count = 3 , on=true, hash", DemoOptions(count=3, on=True)),
        ("demo-options:skip=no", DemoOptions(skip=("no",))),
        ("demo-options:skip=[Cast, a:b],hash", DemoOptions(skip=("Cast", "a:b"))),
        ("demo-options:pairs={h: hn, c: 'x,y'},hash", DemoOptions(pairs={"h": "hn", "c": "x,y"})),
    ],
)
def test_options_are_read_by_their_types(text, expected):
    assert parse_steps(text)[0].instance() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("merge-view", 'unknown pass "merge-view"; did you mean "merge-views"'),
        ("demo-options:cuont=1", 'no option "cuont"; did you mean "count"'),
        ("demo-options:count=many", "count=many: Input should be a valid integer"),
        ("demo-options:count=1:count=2", "twice"),
        ("demo-options:pairs={a: b", "check its brackets"),
        ("demo-options:count", "write PASS:key=value"),
        ("count=1", "is an option"),
        ("fixed-point", "needs an option"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(PassSpecError, match=message):
        parse_steps(text)


def test_the_catalogue_has_each_options_help():
    [entry] = [entry for entry in catalogue() if entry.name == "demo-options"]
    assert (entry.class_name, entry.summary) == ("DemoOptions", "Takes options of every kind.")
    assert (entry.options[0].type, entry.options[0].help) == ("int", "How many times.")


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(PassSpecError, match='registers "hash"'):
        register(type("Hash", (ModelPass,), {}))


def steps(**options):
    return make_recipe(Options(**options)).stages["optimize"]


def test_a_switch_changes_only_the_steps_that_read_it():
    pairs = zip(steps(), steps(disable=("conv-mul",)), strict=True)
    assert [a.name for a, b in pairs if a != b] == ["linear-fusions", *["fixed-point"] * 3]


def test_disabling_a_composite_skips_all_inside_it():
    assert steps(disable=("common-optimizations",)) == ()


def test_an_enabled_pass_without_a_place_runs_last():
    assert steps(enable=("hash",))[-1].name == "hash"


@pytest.mark.parametrize(
    "options",
    [
        {"enable": ("hash",), "disable": ("Hash",)},
        {"disable": ("nothing",)},
        {"passes": "graph-rewrite:rules=hash"},
    ],
)
def test_a_bad_recipe_is_a_usage_error(options):
    with pytest.raises(UsageError):
        steps(**options)


def test_the_steps_of_a_composite_do_what_it_does():
    text = """g (float[N,2,8] x) => (float[N,2,8] y)
        <float[2,2,1] w, float[2] s, float[2] var = {1, 2}> {
            c = Conv(x, w)
            same = Identity(c)
            n = BatchNormalization(same, s, s, s, var)
            y = Relu(n)
        }"""
    whole, stepped = parse_model(text), parse_model(text)
    manager = Manager()
    manager.register_pass(CommonOptimizations)
    manager.run_passes(whole)
    for step in steps():
        step.run(stepped, PassContext())
    assert [node.op for node in whole.nodes()] == ["Conv", "Relu"]
    assert to_proto(whole) == to_proto(stepped)
