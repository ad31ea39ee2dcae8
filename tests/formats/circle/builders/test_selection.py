import numpy as np
import pytest
from circle_files import T, check_operator, refusal

V4, V5 = "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"
# The IoU of the first two is exactly 0.5.
BOXES = [[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [9, 9, 8, 8]]
SCORES = [0.8, 0.7, 0.9, 0.25]


def number(value, dtype="float32"):
    return np.array(value, dtype)


def suppression(limit=5, iou=0.5, score=0.0):
    return [T((4, 4)), T((4,)), number(limit, "int32"), number(iou), number(score)]


@pytest.mark.parametrize(("dtype", "scale"), [("float32", None), ("int32", None), ("int8", 0.5)])
def test_top_k_prefers_the_first_of_ties(dtype, scale):
    outputs = [T((2, 3), dtype, scale=scale), T((2, 3), "int32")]
    inputs = [T((2, 5), dtype, scale=scale), number(3, "int32")]
    feeds = [[[1, 3, 3, -2, 3], [0, 0, 0, 0, 1]]]
    _, indices = check_operator("TOPK_V2", inputs, outputs, feeds=feeds, steps=0)
    assert indices.tolist() == [[1, 2, 4], [4, 0, 1]]


def test_top_k_takes_k_at_run_time():
    outputs = [T((1,), signature=(None,)), T((1,), "int32", signature=(None,))]
    check_operator("TOPK_V2", [T((4,)), T((), "int32")], outputs, feeds=[[1, 4, 2, 3], 2])


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_unique_keeps_the_order_and_gives_the_inverse(dtype):
    outputs = [T((1,), dtype, signature=(None,)), T((5,), "int32")]
    options, feeds = {"idx_out_type": 2}, [[7, 2, 7, 1, 2]]
    values, inverse = check_operator("UNIQUE", [T((5,), dtype)], outputs, options, feeds=feeds)
    assert (values.tolist(), inverse.tolist()) == ([7, 2, 1], [0, 1, 0, 2, 1])


@pytest.mark.parametrize("dtype", ["bool", "float32", "int8"])
def test_where_gives_a_row_for_each_element(dtype):
    output = T((1, 2), "int64", signature=(None, 2))
    [found] = check_operator("WHERE", [T((2, 3), dtype)], [output], feeds=[[[0, 1, 0], [2, 0, 3]]])
    assert found.tolist() == [[0, 1], [1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [2, 0, 3]),
        ({"iou": 0.51}, [2, 0, 1, 3]),
        ({"iou": 0.0}, [2]),
        ({"iou": 1.0}, [2, 0, 1, 3]),
        ({"score": 0.25}, [2, 0]),
        ({"score": 1.0}, []),
    ],
)
def test_suppression_at_its_thresholds(settings, kept):
    outputs = [T((5,), "int32"), T((), "int32")]
    indices, count = check_operator(V4, suppression(**settings), outputs, feeds=[BOXES, SCORES])
    assert (indices.tolist(), count) == (kept + [0] * (5 - len(kept)), len(kept))


def test_suppression_takes_its_settings_at_run_time():
    inputs = [T((4, 4)), T((4,)), T((), "int32"), T(()), T(())]
    outputs = [T((1,), "int32", signature=(None,)), T((), "int32")]
    check_operator(V4, inputs, outputs, feeds=[BOXES, SCORES, 3, 0.5, 0.0])


def test_version_5_pads_the_scores_too():
    outputs = [T((5,), "int32"), T((5,)), T((), "int32")]
    check_operator(V5, [*suppression(), number(0)], outputs, feeds=[BOXES, SCORES])


def test_refusals():
    pair = [T((5,), "int32"), T((), "int32")]
    triple = [T((5,), "int32"), T((5,)), T((), "int32")]
    assert "soft suppression" in refusal(V5, [*suppression(), number(0.5)], triple)
    assert "constant" in refusal(V5, [*suppression(), T(())], triple)
    assert "must not be negative" in refusal(V4, suppression(limit=-1), pair)
    assert "it must be [?,4]" in refusal(V4, [T((4, 3)), *suppression()[1:]], pair)
    assert "one number" in refusal(V4, suppression(iou=[0.1, 0.2]), pair)
    top = [T((3,)), T((3,), "int32")]
    assert "k is 3" in refusal("TOPK_V2", [T((2,)), number(3, "int32")], top)
    assert "is float" in refusal("TOPK_V2", [T((4,)), number(3)], top)
    assert "a scalar" in refusal("WHERE", [T((), "bool")], [T((1, 0), "int64")])
    assert "rank" in refusal("UNIQUE", [T((2, 2))], top)
