from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
from text_models import noise

from graphmill.ir import DType
from graphmill.runtime.comparison import Tolerance, compare, is_telling

DEFAULT = Tolerance()


def f32(*values):
    return np.array(values, np.float32)


def test_the_limit_is_relative_to_the_largest_finite_magnitude():
    close = compare(f32(100, 0, inf), f32(100, 0.04, inf), DEFAULT)
    assert close.fault is None and close.error == pytest.approx(4e-4)
    far = compare(f32(100, 0, inf), f32(100, 0.06, inf), DEFAULT)
    assert far.fault == "differs by 0.06 (limit 0.05)"


def test_a_mask_value_does_not_hide_errors_elsewhere():
    lowest = np.finfo(np.float32).min
    assert compare(f32(lowest, 1), f32(lowest, 2), DEFAULT).fault
    assert compare(f32(lowest, 1), f32(0, 1), DEFAULT).fault
    assert not compare(f32(lowest, 1), f32(lowest * 0.99999, 1), DEFAULT).fault


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [
        (np.float64, 1e-10, 1e-8),
        (np.float32, 4e-4, 6e-4),
        (np.complex64, 4e-4, 6e-4),
        (np.float16, 4e-3, 2e-2),
        (ml_dtypes.bfloat16, 2e-2, 1e-1),
    ],
)
def test_default_tolerances(dtype, passes, fails):
    one = np.ones(1, dtype)
    assert not compare(one, np.array([1 + passes], dtype), DEFAULT).fault
    assert compare(one, np.array([1 + fails], dtype), DEFAULT).fault


def test_tolerances_can_be_set():
    assert not compare(f32(1), f32(1.05), Tolerance(rtol=0.1)).fault
    assert not compare(f32(0), f32(0.05), Tolerance(atol=0.1)).fault
    assert compare(f32(1), f32(1 + 2e-7), Tolerance(rtol=0, atol=0)).fault
    assert not compare(f32(1), f32(1.005), Tolerance(precision=DType.FLOAT16)).fault


@pytest.mark.parametrize(
    ("expected", "actual", "fault"),
    [
        (f32(1, nan), f32(1, 0), "has 0.0 instead of nan at [1]"),
        (f32(1, 0), f32(1, nan), "has nan instead of 0.0 at [1]"),
        (f32(inf), f32(-inf), "has -inf instead of inf at [0]"),
        (np.array(2**60), np.array(2**60 + 1), f"has {2**60 + 1} instead of {2**60}"),
        (np.array([[True]]), np.array([[False]]), "has False instead of True at [0, 0]"),
        (np.array(["a"], object), np.array(["b"], object), "has 'b' instead of 'a' at [0]"),
        (f32(1, 1), f32(1), "is float[1], not float[2]"),
        (f32(1), np.ones(1), "is double[1], not float[1]"),
        (np.ones((0, 2)), np.ones((2, 0)), "is double[2,0], not double[0,2]"),
        ([f32(1)], [], "has 0 items, not 1"),
        ([f32(1), f32(1)], [f32(1), f32(inf)], "item 1 has inf instead of 1.0 at [0]"),
        ({"a": f32(1)}, {"b": f32(1)}, "has other keys"),
        (None, f32(1), "is float[1], not absent"),
        ([f32(1)], f32(1), "is float[1], not a sequence"),
    ],
)
def test_what_must_be_equal(expected, actual, fault):
    assert compare(expected, expected, DEFAULT).fault is None
    difference = compare(expected, actual, Tolerance(rtol=1))
    assert (difference.fault, difference.error) == (fault, inf)


def test_a_map_is_compared_by_key():
    expected = {1: f32(0.9), 2: f32(0.1)}
    assert not compare(expected, {2: f32(0.1), 1: f32(0.9)}, DEFAULT).fault
    assert compare(expected, {1: f32(0.1), 2: f32(0.9)}, DEFAULT).fault


def test_sqnr():
    signal, tolerance = noise(100), Tolerance(min_sqnr=20)
    assert not compare(signal, signal * np.float32(1.05), tolerance).fault
    fault = compare(signal, signal * np.float32(1.5), tolerance).fault
    assert fault == "has an SQNR of 6.0 dB (at least 20 needed)"


def test_which_outputs_tell_something():
    assert all(map(is_telling, [f32(nan, 1), np.array([0]), [f32(), f32(1)]]))
    assert not any(map(is_telling, [f32(nan, inf), f32(), [], None]))
