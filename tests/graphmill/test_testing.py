"""The test kit must fail where it should."""

import pytest

from graphmill.passes import MatcherPass, op, p
from graphmill.passes.layout.transposes import merge_transposes
from graphmill.testing import assert_rewrites, assert_unchanged

TWICE = "g (float[N,3] x) => (float[N,3] y) { a = Transpose(x) b = Transpose(a) y = Relu(b) }"
RELU = "g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"
ABS = RELU.replace("Relu", "Abs")


class ReluToAbs(MatcherPass):
    pattern = op.Relu(p.x)

    def rewrite(self, match):
        return match.op.Abs(match["x"])


def test_a_rule_that_does_not_fire_fails():
    with pytest.raises(AssertionError, match="did not fire"):
        assert_rewrites(merge_transposes, before=RELU, after=RELU)


def test_another_result_fails_with_a_diff():
    with pytest.raises(AssertionError, match=r"(?s)- +y = Abs.*\+ +y = Relu"):
        assert_rewrites(merge_transposes, before=TWICE, after=ABS)


def test_the_expected_graph_with_other_outputs_fails():
    with pytest.raises(AssertionError, match='"y" differs'):
        assert_rewrites(ReluToAbs, before=RELU, after=ABS)


def test_a_change_is_no_near_miss():
    with pytest.raises(AssertionError, match="the model changed"):
        assert_unchanged(merge_transposes, TWICE)


def test_a_typo_is_no_near_miss():
    with pytest.raises(AssertionError, match="declined for"):
        assert_unchanged(merge_transposes, RELU, because="rank is unknown")
