import numpy as np
import pytest
from circle_files import Op, Subgraph, T, model_file

from graphmill.runtime.litert.interpreter import PLAIN, run_streams
from graphmill.runtime.litert.limits import measure
from graphmill.runtime.litert.streams import CALLS, make_streams
from graphmill.runtime.verdict import Settings


@pytest.mark.parametrize(
    ("dtype", "step", "got", "second", "fault"),
    [
        ("float32", None, [100.05, 0], [100, 0], None),
        ("float32", None, [100, 0.2], [100, 0], "by 2.0e-03"),
        ("float32", None, [100, 0.2], [100, 0.1], None),
        ("float32", None, [np.nan, 0], [100, 0], "NaN"),
        ("float32", None, [90, 0], [100, 3e38], "by 1.0e-01"),
        ("float32", None, [100], [100, 0], "is float32[1], but float32[2]"),
        ("int8", 1, [103, 0], [100, 0], "by 3 steps"),
        ("int8", 1, [101, 1], [100, 0], "on average"),
        ("int8", 1, [103, 0], [102, 0], None),
        ("int32", None, [101, 0], [100, 0], "in 1 of 2"),
        ("int32", None, [101, 0], [101, 0], None),
    ],
)
def test_a_limit_is_a_floor_plus_twice_the_spread(dtype, step, got, second, fault):
    sides = ([np.array(side, dtype)] for side in (got, [100, 0], second))
    found = measure(*sides, step, Settings()).fault
    assert fault in found if fault else found is None


def test_nan_alone_measures_nothing():
    assert measure(*[[np.float32([np.nan])]] * 3, None, Settings()).share is None


def test_variations_keep_shapes_ranges_and_indices():
    samples = [[np.linspace(1, 2, n), np.int32([n]), np.zeros((), np.int8)] for n in (5, 9)]
    streams = make_streams(samples, [False, False, True], seed=0)
    assert sum(map(len, streams)) == CALLS
    for size, stream in zip((5, 9), streams, strict=True):
        assert all(x.shape == (size,) and 1 <= x.min() <= x.max() <= 2 for x, _, _ in stream)
        assert all(index == size for _, index, _ in stream)
        assert len({int(quantized) for _, _, quantized in stream}) > 4


def test_an_endless_loop_is_stopped():
    x, y, tested, kept, copy = (T((), "bool") for _ in range(5))
    loop = Op("WHILE", [x], [y], {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    content = model_file(
        Subgraph([loop], [x], [y]),
        Subgraph([], [tested], [tested]),
        Subgraph([Op("LOGICAL_OR", [kept, kept], [copy])], [kept], [copy]),
    )
    answers = run_streams((content, None), [[[np.array(True)]]], PLAIN, time_limit=0.5)
    assert answers == ["it takes more than 0.5 s"]


def test_variations_span_the_range_of_their_sample():
    [stream] = make_streams([[np.linspace(-128, 127, 64, dtype="float32")]], [False], seed=0)
    made = np.concatenate([x for (x,) in stream[1:]])
    assert -128 <= made.min() < -100
    assert 100 < made.max() <= 127
