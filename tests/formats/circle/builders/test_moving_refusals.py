"""Each fault of an operator that moves data is named."""

import numpy as np
import pytest
from circle_files import T, refusal

X = (2, 3, 4)
PADS = [[0, 0], [0, 0]]


def case(name, inputs, reason, outputs=1, **options):
    """In `inputs` a tuple is the shape of float data, and a list or number an int32 constant."""
    return pytest.param(name, inputs, outputs, options or None, reason, id=f"{name}: {reason}")


def tensor(item):
    if isinstance(item, T):
        return item
    return T(item) if isinstance(item, tuple) else np.array(item, np.int32)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "options", "reason"),
    [
        case("RESHAPE", [X, [-1, -1]], "does not determine"),
        case("RESHAPE", [X, [0, -1]], "does not determine"),
        case("RESHAPE", [X, [5, -1]], "24 elements do not fit"),
        case("RESHAPE", [T(X, "int32"), [24]], "must share a type"),
        case("SQUEEZE", [X], "only size 1", squeeze_dims=[1]),
        case("EXPAND_DIMS", [X, 4], "out of range for rank 4"),
        case("EXPAND_DIMS", [X, [0, 1]], "exactly one value"),
        case("TRANSPOSE", [X, [0, 2, -1]], "not a permutation"),
        case("TRANSPOSE", [X, T((3,), "int32")], "must be constant"),
        case("BROADCAST_TO", [X, [2, 1, 4]], "does not broadcast"),
        case("TILE", [X, [1, 1]], "must have 3"),
        case("TILE", [X, [[1, 1, 1]]], "must be a vector"),
        case("TILE", [X, [1, -1, 1]], "must not be negative"),
        case("TILE", [X, (3,)], "must be int32 or int64"),
        case("REVERSE_V2", [X, [2, -1]], "twice"),
        case("REVERSE_SEQUENCE", [X, [1, 1]], "must differ"),
        case("REVERSE_SEQUENCE", [X, [1, 4]], "have 3 steps", seq_dim=1),
        case("CONCATENATION", [X, (2, 3)], "ranks [2, 3]"),
        case("CONCATENATION", [X, (2, 3, 5)], "sizes [4, 5] on axis 2"),
        case("CONCATENATION", [(), ()], "out of range for rank 0"),
        case("PACK", [X, X], "values_count is 3", values_count=3),
        case("UNPACK", [X], "has size 2", num=1),
        case("SPLIT", [1, X], "does not split evenly", 2, num_splits=2),
        case("SPLIT", [1, X], "num_splits is 0"),
        case("SPLIT_V", [X, [-1, -1], 0], "one may be -1", 2, num_splits=2),
        case("SPLIT_V", [X, [1, 2], 0], "do not add up", 2, num_splits=2),
        case("SLICE", [X, [0, 2, 0], [1, 2, 1]], "past the end of axis 1"),
        case("SLICE", [X, [0, 0, 0], [1, -2, 1]], "below -1"),
        case("STRIDED_SLICE", [X, [0], [1], [0]], "none may be 0"),
        case("STRIDED_SLICE", [X, [0, 0], [1, 1], [1, 1]], "more than one", ellipsis_mask=3),
        case("STRIDED_SLICE", [(3,), [0, 0], [1, 1], [1, 1]], "indexes 2 axes"),
        case("STRIDED_SLICE", [X, [2], [3], [1]], "index 2 is out of range", shrink_axis_mask=1),
        case("PAD", [X, PADS], "must be [3, 2]"),
        case("PADV2", [(2, 2), PADS, (2,)], "exactly one value"),
        case("MIRROR_PAD", [(2,), [[2, 0]]], "too few to mirror"),
        case("MIRROR_PAD", [(2, 2), PADS], "mode is 2", mode=2),
        case("GATHER", [X, [2]], "index 2 is out of range"),
        case("GATHER", [X, [-1]], "must not be negative"),
        case("GATHER", [X, (1,)], "the indices are float"),
        case("GATHER", [X, [[0], [0]]], "batch_dims is 1", batch_dims=1),
        case("GATHER", [X, [[0]]], "a batch axis has size 2", axis=1, batch_dims=1),
        case("GATHER_ND", [X, [0, 0, 0, 0]], "has 4 entries"),
        case("GATHER_ND", [X, 0], "each index an entry"),
        case("EMBEDDING_LOOKUP", [[0], (3,)], "at least 2"),
        case("EMBEDDING_LOOKUP", [[0], T((3, 2), "uint8", scale=1)], "uint8 table"),
        case("SHAPE", [X], "must be int32 or int64"),
        case("FILL", [[2], (2,)], "exactly one value"),
        case("RANGE", [(), (), T((), data=0)], "the step is 0"),
        case("RANGE", [T((), "int8")] * 3, "int32, int64 or float"),
    ],
)
def test_fault_is_named(name, inputs, outputs, options, reason):
    results = [T(X) for _ in range(outputs)]
    assert reason in refusal(name, [*map(tensor, inputs)], results, options)
