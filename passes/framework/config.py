"""Which passes run, and which nodes they leave alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from graphmill.ir import Node
from graphmill.passes.framework.registry import find_pass

if TYPE_CHECKING:
    from graphmill.passes.framework.base import PassBase

Callback: TypeAlias = Callable[[Node], bool]
"""True for a node that the pass must leave alone."""
PassType: TypeAlias = "type[PassBase] | str"


class PassConfig:
    """Acts on types of passes, given as classes or names. Each is unset, enabled or disabled."""

    def __init__(self) -> None:
        self._switches: dict[type[PassBase], bool] = {}
        self._callbacks: dict[type[PassBase], Callback] = {}
        self._global_callback: Callback = _never

    def disable(self, *passes: PassType) -> None:
        self._switches |= dict.fromkeys(map(find_pass, passes), False)

    def enable(self, *passes: PassType) -> None:
        for kind in map(find_pass, passes):
            self._switches[kind] = True
            for inverse in kind.undoes:
                self.disable_by_default(inverse)

    def is_disabled(self, kind: PassType) -> bool:
        return self._switches.get(find_pass(kind)) is False

    def is_enabled(self, kind: PassType) -> bool:
        """True only after `enable`."""
        return self._switches.get(find_pass(kind)) is True

    def disable_by_default(self, kind: PassType) -> None:
        """Disable it, unless it is enabled explicitly."""
        self._switches.setdefault(find_pass(kind), False)

    def add_disabled_passes(self, other: PassConfig) -> None:
        """Take over what another config disables, unless it is enabled here."""
        for kind, enabled in other._switches.items():
            if not enabled:
                self.disable_by_default(kind)

    def set_callback(self, callback: Callback, *passes: PassType) -> None:
        """Without passes this sets the global callback. A pass's own replaces that one."""
        if passes:
            self._callbacks |= dict.fromkeys(map(find_pass, passes), callback)
        else:
            self._global_callback = callback

    def get_callback(self, kind: PassType) -> Callback:
        return self._callbacks.get(find_pass(kind), self._global_callback)


def _never(node: Node) -> bool:
    return False
