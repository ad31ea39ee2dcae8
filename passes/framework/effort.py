"""Keeping a rule's work linear where a value has very many users, or a node very many ports."""

from __future__ import annotations

ORDINARY_WIDTH = 64
_SPARE = 1 << 14
_PER_NODE = 4


class Effort:
    """A rule that looks at all siblings of each of them would take quadratic time."""

    def __init__(self, nodes: int = 0) -> None:
        self._left = _SPARE + _PER_NODE * nodes

    def allows(self, width: int) -> bool:
        """Whether the rule may still look at so many neighbours in this run."""
        if width <= ORDINARY_WIDTH:
            return True
        if self._left <= 0:
            return False
        self._left -= width
        return True
