"""The functions of moves that no rule's test shows by itself."""

import numpy as np
import pytest
from dequantized_text import graph_of
from fake_quantized import assert_computes, graph, ops, replace_output, source

from graphmill.passes.low_precision.toolkit.dequantization import Dequantization, get_dequantization
from graphmill.passes.low_precision.toolkit.moves import (
    move_dequantization_before,
    swap_multiply_and_add,
)


@pytest.mark.parametrize(
    ("nodes", "after"),
    [
        ("t = Transpose(q)  y = DQ(t, s, z)", "DQ Transpose"),
        ("t = Concat<axis = 1>(q, q)  y = DQ(t, eight)", "DQ DQ Concat"),
    ],
)
def test_a_view_moves_up(nodes, after):
    text = graph_of(nodes, constants="float[8] eight = {1, 2, 3, 4, 5, 6, 7, 8}")
    model = replace_output(
        graph(text), lambda m, node: move_dequantization_before(m, get_dequantization(node.output))
    )
    assert ops(model) == after
    assert_computes(model, source(text))


def test_only_0_can_be_added_where_the_scale_is_0():
    view = Dequantization(None, np.array([2.0, 0.0]))
    assert swap_multiply_and_add(view, [6, 0]).zero_point.tolist() == [-3, 0]
    assert swap_multiply_and_add(view, [6, 1]) is None
