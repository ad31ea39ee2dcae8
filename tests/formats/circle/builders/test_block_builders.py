import numpy as np
import pytest
from circle_files import T, check_operator, refusal
from circle_images import image

KINDS = [
    {},
    {"dynamic": True},
    {"dtype": "int8", "scale": 0.1, "zero_point": 11},
    {"dtype": "int64", "dynamic": True},
]


def ints(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("kind", KINDS)
def test_depth_and_space(kind):
    deep, wide = image((2, 2, 3, 8), **kind), image((2, 4, 6, 2), **kind)
    check_operator("DEPTH_TO_SPACE", [deep], [wide], {"block_size": 2}, steps=0)
    check_operator("SPACE_TO_DEPTH", [wide], [deep], {"block_size": 2}, steps=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("space", "block", "margins", "batch"),
    [
        ((2, 5, 6, 2), ints(2, 3), ints([1, 0], [1, 2]), (12, 3, 3, 2)),
        ((2, 6, 2), ints(3), ints([0, 0]), (6, 2, 2)),
    ],
)
def test_batch_and_space(space, block, margins, batch, kind):
    wide, many = image(space, **kind), image(batch, **kind)
    check_operator("SPACE_TO_BATCH_ND", [wide, block, margins], [many], steps=0)
    check_operator("BATCH_TO_SPACE_ND", [many, block, margins], [wide], steps=0)


def test_plain_int16_is_padded():
    inputs = [T((1, 3, 2), "int16"), ints(2), ints([1, 0])]
    check_operator("SPACE_TO_BATCH_ND", inputs, [T((2, 2, 2), "int16")])


X, BLOCK, NONE = T((4, 3, 4, 6)), ints(2, 2), ints([0, 0], [0, 0])


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reason"),
    [
        ("DEPTH_TO_SPACE", [X], {}, "block_size is 0"),
        ("DEPTH_TO_SPACE", [X], {"block_size": 2}, "the depth is 6"),
        ("DEPTH_TO_SPACE", [T(X.shape, "int32")], {"block_size": 1}, "int32 and float"),
        ("SPACE_TO_DEPTH", [X], {"block_size": 2}, "the height is 3"),
        ("SPACE_TO_BATCH_ND", [X, BLOCK, NONE], None, "a padded axis is 3"),
        ("SPACE_TO_BATCH_ND", [X, T((2,), "int32"), NONE], None, "input 1 must be constant"),
        ("SPACE_TO_BATCH_ND", [X, BLOCK, NONE - 1], None, "at least 0"),
        ("SPACE_TO_BATCH_ND", [X, ints(2), NONE], None, "of shape [2]"),
        ("BATCH_TO_SPACE_ND", [T((4, 4)), BLOCK, NONE], None, "rank 3 or 4"),
        ("BATCH_TO_SPACE_ND", [X, ints(2, 0), NONE], None, "at least 1"),
        ("BATCH_TO_SPACE_ND", [X, ints(3, 1), NONE], None, "the batch is 4"),
        ("BATCH_TO_SPACE_ND", [X, BLOCK, NONE + 4], None, "exceed an axis of 6"),
    ],
)
def test_refusals(name, inputs, options, reason):
    assert reason in refusal(name, inputs, [T(X.shape)], options)
