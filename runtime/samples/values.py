"""Random tensors that suit an input's role."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from graphmill.ir import Array, DType
from graphmill.runtime.samples.roles import Kind, Role

_WORDS = ("red", "Green", "blue sky", "", "42", "größe")
_MAX_SETTINGS = 4
"""A float vector up to this size may hold settings, such as a speed and a noise level."""


class Style(Enum):
    """From the values that reveal most to those that the most models accept."""

    VARIED = auto()
    POSITIVE = auto()
    PLAIN = auto()


@dataclass(frozen=True)
class Filler:
    """Makes the tensors of one sample."""

    rng: np.random.Generator
    style: Style
    variant: int
    """0 or 1. Flags and switches differ between the two, so that both branches of an If run."""
    length: int
    """The shortest dimension other than a batch, which lengths stay within."""
    smallest: int
    """The shortest dimension of all, which indices into tables of unknown size stay within."""

    def fill(self, dtype: DType, shape: tuple[int, ...], role: Role) -> Array:
        if dtype is DType.STRING:
            words = _WORDS if self.style is Style.VARIED else ("1", "2", "3")
            return np.array(self.rng.choice(words, shape), dtype=object)
        if dtype is DType.BOOL:
            flag = np.full(shape, self.variant == 0 or self.style is Style.PLAIN)
            values = flag if flag.size == 1 else self._mask(shape)
        elif dtype.is_integer:
            low, high = dtype.limits
            values = np.clip(self._integers(dtype, shape, role), low, min(high, 1 << 62))
        elif dtype.numpy.kind == "c":
            values = self._floats(shape, role) + 1j * self._floats(shape, role)
        else:
            values = self._floats(shape, role)
        return np.asarray(values).astype(dtype.numpy)

    def vary(self, default: Array, role: Role) -> Array | None:
        """Other values for an input that has a default, or None to leave it alone."""
        dtype = DType.of(default.dtype)
        if dtype.is_float and self.style is not Style.PLAIN:
            # Near the default and of its sign, since it may be a weight or a variance.
            factors = self.rng.uniform(0.6, 0.9, default.shape)
            return np.where(default == 0, factors / 8, default * factors).astype(default.dtype)
        if self.style is not Style.VARIED or role.kind in (Kind.AXES, Kind.SHAPE):
            return None
        return (
            np.asarray(~default) if dtype is DType.BOOL else self.fill(dtype, default.shape, role)
        )

    def _floats(self, shape: tuple[int, ...], role: Role) -> Array:
        if role.kind is Kind.LENGTH:
            return self._lengths(shape)
        if self.style is Style.PLAIN:
            return self.rng.uniform(1, 2, shape)
        is_settings = role.is_picked_apart and len(shape) == 1 and shape[0] <= _MAX_SETTINGS
        if self.style is Style.POSITIVE or is_settings:
            return self.rng.uniform(0.25, 1, shape)
        values = np.asarray(self.rng.standard_normal(shape, np.float32))
        # Even the smallest tensor sees both signs.
        head = values.reshape(-1)[:2]
        head[:] = np.copysign(head, [1, -1, 1][self.variant :][: head.size])
        return values

    def _integers(self, dtype: DType, shape: tuple[int, ...], role: Role) -> Array:
        size = math.prod(shape)
        if role.kind is Kind.SHAPE:
            return np.where(np.arange(size) == size - 1, -1, 1).reshape(shape)
        if role.kind is Kind.AXES:
            return np.arange(size).reshape(shape)
        if self.style is Style.PLAIN:
            return np.full(shape, 0 if role.kind is Kind.INDEX else 1)
        if role.kind is Kind.INDEX:
            bound = min((size or self.smallest for size in role.table_sizes), default=2)
            return self.rng.integers(0, max(bound, 1), shape)
        if role.kind is Kind.LENGTH:
            return self._lengths(shape)
        if role.kind is Kind.COUNT:
            return np.full(shape, 2 + self.variant if self.style is Style.VARIED else 2)
        if role.kind is Kind.MASK:
            return np.full(shape, 1 - self.variant) if size == 1 else self._mask(shape)
        if role.compared_with and self.style is Style.VARIED:
            return self._near(role.compared_with, shape)
        if self.style is Style.POSITIVE:
            return self.rng.integers(1, 3, shape)
        if dtype.bits <= 8:  # Pixels or quantized numbers, which use their whole range.
            low, high = map(int, dtype.limits)
            values = self.rng.integers(low + 1, high + 1, shape)
        else:
            values = self.rng.integers(-9 if dtype.is_signed and size > 1 else 0, 10, shape)
        # No zero, since an integer division by it can end the process.
        return np.where(values == 0, 1, values)

    def _near(self, constants: list[int], shape: tuple[int, ...]) -> Array:
        """Values on both sides of the comparisons that an input takes part in."""
        distinct = list(dict.fromkeys(max(min(c, 1 << 31), -1 << 31) for c in constants))
        if len(distinct) == 1:
            distinct += [distinct[0] + 1] if distinct[0] <= 1 else [distinct[0] // 2]
            if math.prod(shape) > 1 and distinct[0] > 1:
                distinct += [distinct[0] + 1]
        if math.prod(shape) == 1:
            return np.full(shape, distinct[self.variant])
        return self.rng.choice(distinct, shape)

    def _lengths(self, shape: tuple[int, ...]) -> Array:
        """One sequence fills its row, as in a padded batch."""
        lengths = np.asarray(self.rng.integers((self.length + 1) // 2, self.length + 1, shape))
        lengths.flat[:1] = self.length
        return lengths

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Each row starts with a one, since attention to nothing at all is noise or NaN."""
        if self.style is Style.PLAIN or not math.prod(shape):
            return np.ones(shape, bool)
        mask = self.rng.random(shape) < 0.7
        if shape[-1] > 1:
            mask[..., 0] = True
        mask.flat[0], mask.flat[-1] = True, False
        return mask
