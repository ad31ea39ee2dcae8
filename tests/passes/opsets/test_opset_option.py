"""`--opset` in the recipe and in the summary."""

import onnx
import pytest

from graphmill import UsageError, optimize_model
from graphmill.passes.opsets.advice import better_opset
from graphmill.pipeline.recipe import make_recipe
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Status, ZooResult
from graphmill.reports.summary import print_summary
from graphmill.reports.terminal import Terminal
from graphmill.testing.text import parse_proto


def step_names(**options):
    return [step.name for step in make_recipe(Options(**options)).stages["optimize"]]


@pytest.mark.parametrize("opset", [9, 13, 23])
@pytest.mark.parametrize("passes", [None, "eliminate-identity"])
def test_the_result_has_the_opset(opset, passes):
    text = "g (float[N,3,4] x) => (float[N,3,4] y) { s = Softmax<axis = 1>(x)  y = HardSwish(s) }"
    result, _ = optimize_model(parse_proto(text, opset=14), opset=opset, passes=passes, strict=True)
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset


def test_raising_follows_inlining_and_surrounds_chosen_passes():
    names = step_names(opset=23)
    assert names.index("inline-functions") < names.index("raise-opset") < names.index("simplify")
    assert step_names(opset=13, passes="validate") == ["raise-opset", "validate", "lower-opset"]
    assert "raise-opset" not in step_names()


@pytest.mark.parametrize("opset", [0, 6, 29])
def test_other_opsets_are_a_usage_error(opset):
    with pytest.raises(UsageError, match="7 to 28"):
        step_names(opset=opset)


def test_advice_counts_default_rules_and_opsets_that_can_be_reached():
    declines = [
        {"eliminate-cast": {"needs opset 20": 1, "training mode": 1}},
        {"eliminate-view": {"needs opset 23": 1}, "decompose-where": {"needs opset 24": 1}},
    ]
    assert better_opset(declines, ["Add", "acme::Foo"]) == 23
    assert better_opset(declines, ["RandomNormalLike"]) == 20
    assert better_opset([], ["Add"]) is None


def test_the_summary_says_which_opset_would_help(capsys):
    models = [
        ModelResult(name=str(index), status=Status.VERIFIED, better_opset=opset)
        for index, opset in enumerate([23, 23, 20, None])
    ]
    print_summary(Terminal(), ZooResult(models=models))
    assert "--opset 23 would fuse more in 2 models, --opset 20 in 1." in capsys.readouterr().out
