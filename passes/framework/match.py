"""What a rule is given: the nodes that matched, and the means to stage their replacement."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphmill.ir import Array, Const, DType, Node, Tensor, Value
from graphmill.ir.builder import Builder
from graphmill.passes.framework.context import PassContext
from graphmill.passes.framework.effort import Effort
from graphmill.passes.patterns.language import Binding, Captured

Floats: TypeAlias = NDArray[np.float64]
_MAX_SPELLED_OUT = 1 << 22


class Decline(Exception):
    """Why a rule leaves a match alone: a fixed phrase, counted for each rule.

    A rule returns it. A function that the rule calls may raise it instead.
    """


def known_rank(value: Value) -> int:
    """The rank, for a rule that declines without it."""
    if value.rank is None:
        raise Decline("rank is unknown")
    return value.rank


class Match(Builder):
    """What a rule stages reaches the graph only if the rule returns a value."""

    def __init__(self, root: Node, binding: Binding, context: PassContext, effort: Effort) -> None:
        super().__init__(root.graph)
        self._effort = effort
        self.root = root
        self.nodes = list(dict.fromkeys(binding.nodes))
        """All that the pattern covers, the root first."""
        self.captures = binding.captures
        self.context = context
        self.replacements: dict[Value, Value] = {}
        self.least_saving: int | None = None
        for item in self.captures.values():
            if isinstance(item, Const) and not item.name:  # An attribute that was captured.
                self.constants[item] = None

    def __getitem__(self, name: str) -> Captured:
        """What the name captured. None also if it stands in an alternative that was not taken."""
        return self.captures.get(name)

    @property
    def opset(self) -> int:
        return self.graph.header.opset

    def replace(self, old: Value, new: Value) -> None:
        """Replace another node's output too, as when siblings merge. It must not feed `new`."""
        self.replacements[old] = new

    def must_save(self, nodes: int) -> None:
        """Have the driver decline unless the graph loses this many nodes, counting all that die."""
        self.least_saving = nodes

    def survey(self, width: int) -> None:
        """Call before looking at so many neighbours. It declines once that has cost too much."""
        if not self._effort.allows(width):
            raise Decline("too many neighbours to look at")

    def siblings(self) -> list[Node]:
        """The nodes of the root's operator and graph that have its first input, itself too."""
        root, uses = self.root, self.root.operands[0].uses
        self.survey(len(uses))
        return [n for n, slot in uses if slot == 0 and n.op == root.op and n.graph is root.graph]

    def must_fit(self, elements: int) -> None:
        """Call before making an array by a value's shape, which a tiny file can declare huge."""
        if elements > _MAX_SPELLED_OUT:
            raise Decline("too large to compute")

    def map_rows(self, source: Const, function: Callable[[Floats, slice], Floats]) -> Const:
        """Stage a constant of the source's type and shape, without holding either whole.

        The function gets a piece along axis 0 in float64, and the range that it covers.
        """
        pieces = (
            _narrow(function(piece.astype(np.float64), rows), source.dtype)
            for rows, piece in source.tensor.rows()
        )
        return self.const(self.context.collect(source.dtype, source.shape, pieces), like=source)

    def _tensor(self, values: ArrayLike, dtype: DType | None) -> Tensor:
        array = np.asarray(values)
        return Tensor.of(array if dtype is None else _narrow(array, dtype))


def _narrow(array: Array, dtype: DType) -> Array:
    """Numbers that a rule has computed, in their type, which must be able to hold them.

    A rule that means an infinity passes a finished Tensor.
    """
    narrow = array.astype(dtype.numpy, copy=False)
    if dtype.is_integer and not np.array_equal(narrow, array):
        raise Decline("constant overflows")
    if dtype.is_float and array.size:
        peak = max(float(array.max()), -float(array.min()))
        stored = float(np.array(peak).astype(dtype.numpy))
        if not np.isfinite(stored):
            raise Decline("constant overflows")
        if abs(stored - peak) > dtype.epsilon * peak:
            raise Decline("constant underflows")
    return narrow
