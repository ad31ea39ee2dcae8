"""The registry as a reference for people."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass
from typing import Literal

from graphmill.passes.framework.base import PassBase
from graphmill.passes.framework.matcher import MatcherPass
from graphmill.passes.framework.options import default_of, help_of, parameters_of
from graphmill.passes.framework.registry import all_passes


@dataclass(frozen=True)
class Option:
    name: str
    type: str
    default: str
    """Empty if the option must be given."""
    help: str


@dataclass(frozen=True)
class Entry:
    name: str
    class_name: str
    kind: Literal["pass", "rule"]
    summary: str
    description: str
    """The whole docstring."""
    enabled: bool
    options: tuple[Option, ...]


def catalogue() -> list[Entry]:
    """All registered passes, then all rules, each sorted by name."""
    return sorted(map(_entry, all_passes()), key=lambda entry: (entry.kind, entry.name))


def _entry(cls: type[PassBase]) -> Entry:
    description = inspect.cleandoc(cls.__doc__ or "")
    texts = help_of(cls)
    return Entry(
        name=cls.type_info.name,
        class_name=cls.__name__,
        kind="rule" if issubclass(cls, MatcherPass) else "pass",
        summary=" ".join(description.partition("\n\n")[0].split()),
        description=description,
        enabled=cls.enabled_by_default,
        options=tuple(
            Option(
                name=name,
                type=re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(parameter.annotation)),
                default="" if parameter.default is parameter.empty else repr(default_of(cls, name)),
                help=texts.get(name, ""),
            )
            for name, parameter in parameters_of(cls).items()
        ),
    )
