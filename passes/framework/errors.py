"""How passes fail."""

from __future__ import annotations

from collections.abc import Sequence

from graphmill.ir import ModelError, Node

_FAULTS_SHOWN = 5


class PassRefused(ModelError):
    """A pass cannot do what it was asked. An optimization that finds nothing returns False."""

    def __init__(self, node: Node | None, reason: str) -> None:
        super().__init__(reason if node is None else f'node "{node.label}": {reason}')
        self.node = node
        self.reason = reason


class RuleError(ModelError):
    """A rule raised an exception, which is the cause of this one, or rules undo each other."""

    def __init__(self, problem: str, pass_name: str, rules: Sequence[str]) -> None:
        super().__init__(problem, pass_name, rules)
        self.problem = problem
        self.pass_name = pass_name
        self.rules = list(rules)

    def __str__(self) -> str:
        return f"{self.problem}: {', '.join(self.rules)}"


class PostconditionError(ModelError):
    """A pass left a graph that is not valid."""

    def __init__(self, pass_name: str, faults: Sequence[str]) -> None:
        more = len(faults) - _FAULTS_SHOWN
        listed = "; ".join(faults[:_FAULTS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        super().__init__(f"invalid graph at {pass_name}: {listed}")
        self.pass_name = pass_name
        self.faults = list(faults)


class PassSpecError(ValueError):
    """A pass or one of its options is unknown, or is given a wrong value."""
