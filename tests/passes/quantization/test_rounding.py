"""The arithmetic of weight quantization, on matrices alone."""

import numpy as np
import pytest
from text_models import noise

from graphmill.passes.quantization import fitting
from graphmill.passes.quantization.fitting import Inputs, round_matrix
from graphmill.passes.quantization.rounding import pair_bounded_grid, symmetric_grid, uint4_grid
from graphmill.passes.quantization.smoothing import smoothing_factors
from graphmill.passes.quantization.storage import int8_blocks


def correlated(rows, size):
    rng = np.random.default_rng(1)
    common = rng.standard_normal((rows, 8)) @ rng.standard_normal((8, size))
    return (common + 0.3 * rng.standard_normal((rows, size)) + 2).astype(np.float32)


def inputs_of(x):
    covariance = np.cov(x.T, bias=True).astype(np.float32).reshape(x.shape[1], -1)
    return Inputs(x.mean(0)[:, None], x.var(0)[:, None], covariance, len(x))


def product_error(x, matrix, rounded):
    shift = 0 if rounded.shift is None else rounded.shift
    return x @ rounded.grid.restore(rounded.integers) + shift - x @ matrix


@pytest.mark.parametrize("size", [1, 2, 7, 300])
@pytest.mark.parametrize("known", [False, True])
def test_adjacent_integers_never_exceed_the_pair_bound(size, known):
    matrix = np.abs(noise(size, 200)) + 5  # Many pairs lie at the bound.
    matrix[:, ::2] *= -1
    inputs = inputs_of(correlated(500, size)) if known else None
    rounded = round_matrix(matrix, pair_bounded_grid, inputs)
    integers = rounded.integers.astype(int)
    assert np.abs(integers[:-1:2] + integers[1::2]).max(initial=128) == 128
    assert np.abs(rounded.grid.restore(rounded.integers) - matrix).max() < 0.5


def test_pairs_of_opposite_signs_use_all_eight_bits():
    matrix = np.array([[1], [-1], [0.5], [0.25]], np.float32)
    assert pair_bounded_grid(matrix).nearest(matrix).ravel().tolist() == [127, -127, 64, 32]


@pytest.mark.parametrize("choose", [pair_bounded_grid, lambda part: uint4_grid(part, 32)])
def test_compensation_lowers_the_error_on_unseen_inputs(choose):
    matrix, x = noise(300, 40), correlated(2000, 300)
    inputs = inputs_of(x[:1000])
    plain = round_matrix(matrix, choose, Inputs(inputs.mean, inputs.variance, None, 0))
    compensated = round_matrix(matrix, choose, inputs)
    errors = [np.square(product_error(x[1000:], matrix, r)).mean() for r in (plain, compensated)]
    assert errors[1] < errors[0] / 5


def test_bias_correction_keeps_the_mean():
    matrix, x = noise(64, 8), correlated(500, 64)
    corrected = round_matrix(matrix, pair_bounded_grid, inputs_of(x))
    assert np.abs(product_error(x, matrix, corrected).mean(0)).max() < 1e-4


def test_constant_inputs_and_columns_of_zeros_are_harmless():
    matrix, x = noise(6, 3), correlated(50, 6)
    matrix[:, 1], x[:, 2:4] = 0, 1
    for rows in (x, np.ones_like(x)):
        rounded = round_matrix(matrix, pair_bounded_grid, inputs_of(rows))
        assert not rounded.integers[:, 1].any()
        assert np.abs(rounded.grid.restore(rounded.integers) - matrix).max() < 0.05


def test_pieces_give_the_same_integers(monkeypatch):
    matrix, inputs = noise(16, 50), inputs_of(correlated(100, 16))
    whole = round_matrix(matrix, pair_bounded_grid, inputs)
    monkeypatch.setattr(fitting, "_PIECE", 16)
    pieces = round_matrix(matrix, pair_bounded_grid, inputs)
    np.testing.assert_array_equal(pieces.integers, whole.integers)
    np.testing.assert_allclose(pieces.shift, whole.shift, atol=1e-6)


def test_a_searched_range_is_never_worse():
    matrix = noise(70, 30)
    grid = uint4_grid(matrix, 32)
    errors = [
        np.square(each.restore(each.nearest(matrix)) - matrix).sum(0)
        for each in (grid, grid.narrowed(matrix))
    ]
    assert np.all(errors[1] <= errors[0] * 1.0001)
    assert errors[1].sum() < errors[0].sum() * 0.95


def test_the_estimated_noise_is_the_measured_one():
    matrix, x = noise(200, 50), np.random.default_rng(2).standard_normal((2000, 200))
    rounded = round_matrix(matrix, symmetric_grid)
    measured = np.square(product_error(x, matrix, rounded)).sum() / np.square(x @ matrix).sum()
    assert rounded.noise == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize("size", [1e-7, 1e9])
def test_scales_that_float16_cannot_hold_stay_in_float32(size):
    assert round_matrix(noise(128, 4) * np.float32(size), int8_blocks).noise < 1e-4


def test_smoothing_shrinks_outliers_and_survives_dead_channels():
    x, matrix = noise(200, 32), noise(32, 16)
    x[:, 3] *= 100
    x[:, 4], matrix[5] = 0, 0
    s = smoothing_factors(x.min(0), x.max(0), x.var(0), [matrix])
    assert np.all(np.isfinite(s) & (s > 0))
    assert s[3] > 8 * np.median(s)
