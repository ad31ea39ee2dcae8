"""The accuracy budget, and the search for the fewest layers that must go back to float."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphmill.runtime.accuracy import Accuracy

DEFAULT_SQNR = 20.0
_PRUNING_TRIALS = 8
"""Each trial builds and runs the model anew."""


@dataclass(frozen=True)
class Budget:
    min_sqnr: float | None
    float_score: float | None = None
    max_drop: float = 0

    def advice(self, accuracy: Accuracy) -> str:
        """How to loosen the part of the budget that a model misses."""
        by_sqnr = self.min_sqnr is not None and accuracy.sqnr < self.min_sqnr
        return "lower --min-sqnr" if by_sqnr else "raise max_drop"

    def miss(self, accuracy: Accuracy) -> str | None:
        """How a model misses the budget, if it does."""
        name = accuracy.output
        if self.min_sqnr is not None and accuracy.sqnr < self.min_sqnr:
            if accuracy.sqnr == -math.inf:
                return f'"{name}" changes its shape or its infinities, or is no longer 0'
            needed = f"at least {self.min_sqnr:g} needed"
            return f'"{name}" has an SQNR of {accuracy.sqnr:.1f} dB ({needed})'
        before, after = self.float_score, accuracy.score
        if before is not None and after is not None and not after >= before - self.max_drop:
            return (
                f"the metric drops from {before:.4g} to {after:.4g} (by {self.max_drop:g} allowed)"
            )
        return None


def fewest_returned(ranked: Sequence[str], holds: Callable[[Sequence[str]], bool]) -> list[str]:
    """Layers without which the budget holds, as it does without all and does not with all.

    The ranking, worst first, only estimates each layer's own error, and not what the layers
    behind make of it. So the shortest start of it that is enough is thinned out by trials.
    """

    def is_enough(count: int) -> bool:
        return count >= len(ranked) or holds(ranked[:count])

    count = 1
    while not is_enough(count):
        count *= 2
    counts = range(min(count, len(ranked)))
    count = bisect_left(counts, True, lo=min(count // 2 + 1, len(counts)), key=is_enough)

    returned = list(ranked[:count])
    doubtful = deque([returned[:-1]] if count > 1 else [])  # The last is what made it enough.
    for _ in range(_PRUNING_TRIALS):
        if not doubtful:
            break
        group = doubtful.popleft()
        if holds(rest := [name for name in returned if name not in group]):
            returned = rest
        elif middle := len(group) // 2:
            doubtful += [group[middle:], group[:middle]]
    return returned
