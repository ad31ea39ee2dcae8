"""Running statistics of one value, which see each sample once and keep none."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphmill.ir import Array, Node
from graphmill.runtime.statistics import Request, Statistics

_BINS = 8192
_ROWS_PER_FEATURE = 16
_MIN_ROWS = 8192
"""A covariance rests on that many rows for each feature, but on no fewer than this."""
_BATCH_ROWS = 512
"""An update touches the whole matrix, so it waits for this many rows."""


class Observer:
    """Infinite and huge values leave statistics that are not finite, which readers check."""

    def __init__(self, request: Request, samples: int) -> None:
        self._request = request
        self._moments = _Moments()
        self._histogram = _Histogram() if request.histogram else None
        self._covariance = _Covariance(samples) if request.covariance else None
        self._patch_sum: Array = np.zeros(())
        self._patch_count = 0

    @np.errstate(all="ignore")
    def see(self, array: Array) -> None:
        if not array.size:
            return
        if array.dtype != np.float64:
            array = array.astype(np.float32, copy=False)
        axis, conv = self._request.axis, self._request.window
        if axis is None:
            channels = array.reshape(1, 1, -1)
        else:
            axis %= array.ndim
            channels = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        self._moments.see(channels)
        if self._histogram:
            self._histogram.see(array)
        if conv is not None:
            self._see_patches(array, conv)
        elif self._covariance:
            self._covariance.see(np.moveaxis(channels, 1, -1), leading=2, groups=1)

    def _see_patches(self, array: Array, conv: Node) -> None:
        rank, groups = array.ndim - 2, conv.attrs.int("group")
        windows = _windows(array, conv)
        # A tap at a time is many times faster than one sum with the small kernel axes innermost.
        taps = [windows[..., *tap] for tap in np.ndindex(windows.shape[2 + rank :])]
        sums = np.stack([np.einsum(tap, range(2 + rank), [1]) for tap in taps], axis=-1)
        self._patch_sum = self._patch_sum + sums.astype(np.float64).reshape(groups, -1)
        self._patch_count += len(array) * math.prod(windows.shape[2 : 2 + rank])
        if self._covariance:
            self._covariance.see(np.moveaxis(windows, 1, 1 + rank), leading=1 + rank, groups=groups)

    @np.errstate(all="ignore")
    def result(self) -> Statistics:
        seen, histogram = self._moments, self._histogram
        count = max(1, seen.count)
        covariance = self._covariance.result() if self._covariance else None
        row_mean = _ungrouped(self._patch_sum / self._patch_count) if self._patch_count else None
        return Statistics(
            count=seen.count,
            minimum=seen.minimum,
            maximum=seen.maximum,
            mean=seen.mean,
            variance=seen.squares / count,
            positive=seen.positives / count,
            row_mean=seen.mean if row_mean is None else row_mean,
            rows=self._covariance.rows if self._covariance else 0,
            histogram=histogram.counts if histogram else None,
            bound=histogram.bound if histogram else 0.0,
            held_covariance=covariance,
        )


class _Moments:
    def __init__(self) -> None:
        self.count = 0
        self.minimum: Array = np.zeros(1)
        self.maximum: Array = np.zeros(1)
        self.mean: Array = np.zeros(1)
        self.squares: Array = np.zeros(1)
        """The sum of the squared distances from the mean."""
        self.positives: Array = np.zeros(1)

    def see(self, channels: Array) -> None:
        """The channels are on the middle one of three axes."""
        count = channels.size // channels.shape[1]
        low = channels.min(axis=(0, 2)).astype(np.float64)
        high = channels.max(axis=(0, 2)).astype(np.float64)
        if not max(-low.min(), high.max()) < 1e12:  # Masks are so large that squares overflow.
            channels = channels.astype(np.float64)
        mean = channels.mean(axis=(0, 2), keepdims=True)
        centred = channels - mean
        squares = np.einsum("acb,acb->c", centred, centred)
        shift, total = mean.ravel() - self.mean, self.count + count
        self.minimum = np.fmin(self.minimum, low) if self.count else low
        self.maximum = np.fmax(self.maximum, high) if self.count else high
        self.mean = self.mean + shift * (count / total)
        self.squares = self.squares + squares + np.square(shift) * (self.count * count / total)
        self.positives = self.positives + (channels > 0).sum(axis=(0, 2), dtype=np.uint32)
        self.count = total


class _Histogram:
    """The bound is a power of two, so that the bins merge exactly when it grows."""

    def __init__(self) -> None:
        self.counts: Array = np.zeros(_BINS, np.int64)
        self.bound = 2.0**-100

    def see(self, array: Array) -> None:
        peak = max(-float(array.min()), float(array.max()))
        if not math.isfinite(peak):
            array = array[np.isfinite(array)]
            peak = float(np.abs(array).max(initial=0))
        while peak >= self.bound:
            self.counts = np.pad(self.counts[::2] + self.counts[1::2], _BINS // 4)
            self.bound *= 2
        places = array.ravel() * (_BINS / 2 / self.bound)
        bins = np.floor(places, out=places).astype(np.intp)
        bins += _BINS // 2
        self.counts += np.bincount(bins, minlength=_BINS)


class _Covariance:
    """Sums are taken around the first rows' mean, so that float32 is enough."""

    def __init__(self, samples: int) -> None:
        self.rows = 0
        self._samples = samples
        self._random = np.random.default_rng(0)
        self._waiting: list[Array] = []
        self._origin: Array = np.zeros(())
        self._sum: Array = np.zeros(())
        self._products: Array | None = None

    def see(self, rows: Array, *, leading: int, groups: int) -> None:
        """The first axes count the rows, and the others hold each one's features."""
        grid = rows.shape[:leading]
        count = math.prod(grid)
        features = rows.size // count // groups
        quota = -(-max(_MIN_ROWS, _ROWS_PER_FEATURE * features) // self._samples)
        if count > quota:
            chosen = np.sort(self._random.choice(count, quota, replace=False))
            rows = rows[np.unravel_index(chosen, grid)]
        # A copy, or the view would keep all of the sample's activations alive.
        self._waiting.append(np.array(rows, np.float32, order="C").reshape(-1, groups, features))
        if sum(map(len, self._waiting)) >= _BATCH_ROWS:
            self._update()

    def _update(self) -> None:
        rows, self._waiting = np.concatenate(self._waiting), []
        if self._products is None:
            self._origin = rows.mean(axis=0)
            self._products = np.zeros((*rows.shape[1:], rows.shape[2]), np.float32)
        rows -= self._origin
        self._sum = self._sum + rows.sum(axis=0, dtype=np.float64)
        self.rows += len(rows)
        grouped = np.ascontiguousarray(rows.swapaxes(0, 1))
        self._products += grouped.swapaxes(1, 2) @ grouped

    def result(self) -> Array | None:
        if self._waiting:
            self._update()
        if self._products is None:
            return None
        mean = (self._sum / self.rows).astype(np.float32)
        self._products /= self.rows
        self._products -= mean[:, :, None] * mean[:, None, :]
        return _ungrouped(self._products)


def _ungrouped(array: Array) -> Array:
    return array[0] if len(array) == 1 else array


def _windows(array: Array, conv: Node) -> Array:
    """A view of what a Conv multiplies with its weights: [N, C, *positions, *kernel]."""
    rank = array.ndim - 2
    weights = conv.operands[1].shape or ()
    kernel = conv.ints("kernel_shape") or [size for size in weights[2:] if isinstance(size, int)]
    strides = conv.ints("strides") or [1] * rank
    dilations = conv.ints("dilations") or [1] * rank
    pads = list(conv.ints("pads") or [0] * 2 * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if (mode := conv.attrs.string("auto_pad")).startswith("SAME"):
        for axis, (size, stride) in enumerate(zip(array.shape[2:], strides, strict=True)):
            total = max(0, (-(-size // stride) - 1) * stride + spans[axis] - size)
            pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            pads[axis + rank] = total - pads[axis]
    if any(pads):
        array = np.pad(array, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    windows: Array = sliding_window_view(array, spans, axis=tuple(range(2, 2 + rank)))
    steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
    return windows[tuple(steps)]
