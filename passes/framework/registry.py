"""Finding passes and rules by name, our own and those of plug-ins."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, TypeVar

from graphmill.passes.framework.errors import PassSpecError

if TYPE_CHECKING:
    from graphmill.passes.framework.base import PassBase

PLUGIN_GROUP = "graphmill.plugins"
"""Each entry point of this group names a module that registers passes when it is imported."""

_PassClass = TypeVar("_PassClass", bound="type[PassBase]")
_by_name: dict[str, type[PassBase]] = {}


def register(cls: _PassClass) -> _PassClass:
    """Make a pass available by its kebab-case name and by its class's name."""
    for name in (cls.type_info.name, cls.__name__):
        holder = _by_name.get(name, cls)
        if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
            raise PassSpecError(f'{cls.__module__} registers "{name}", as {holder.__module__} does')
        _by_name[name] = cls
    _passes_below.cache_clear()
    return cls


def find_pass(kind: type[PassBase] | str) -> type[PassBase]:
    if not isinstance(kind, str):
        return kind
    if kind not in _by_name:
        passes = all_passes()
        if kind not in _by_name:
            names = {
                word: c.type_info.name for c in passes for word in (c.__name__, c.type_info.name)
            }
            advice = suggestion(kind, names) or '"graphmill passes" lists them all'
            raise PassSpecError(f'unknown pass "{kind}"; {advice}')
    return _by_name[kind]


def suggestion(word: str, names: Mapping[str, str]) -> str:
    """Asks about the name whose spelling, a key, is nearest. Empty if none is near.

    Case and separators do not count, and the word may be a part of the name.
    """
    wanted = _letters(word)
    spellings = {_letters(spelling): name for spelling, name in names.items()}
    longer = [spelling for spelling in spellings if len(wanted) > 2 and wanted in spelling]
    nearest = (
        difflib.get_close_matches(wanted, spellings, n=1, cutoff=0.85)
        or sorted(longer, key=len)
        or difflib.get_close_matches(wanted, spellings, n=1)
    )
    return f'did you mean "{spellings[nearest[0]]}"?' if nearest else ""


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def all_passes() -> list[type[PassBase]]:
    """By module, and within one in the order of definition, whatever was imported first."""
    _import_own_passes()
    plugin_packages()
    return sorted(dict.fromkeys(_by_name.values()), key=lambda cls: cls.__module__)


def passes_in(*packages: str) -> list[type[PassBase]]:
    """The passes that are defined in these modules or below them."""
    plugin_packages()
    return [cls for package in packages for cls in _passes_below(package)]


@cache
def _passes_below(package: str) -> list[type[PassBase]]:
    return [cls for cls in all_passes() if f"{cls.__module__}.".startswith(f"{package}.")]


@cache
def _import_own_passes() -> None:
    package = importlib.import_module("graphmill.passes")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)


@cache
def plugin_packages() -> tuple[str, ...]:
    """Import the plug-ins, and name their top-level packages."""
    _import_own_passes()  # On a clash of names it is the plug-in that fails.
    points = sorted(entry_points(group=PLUGIN_GROUP), key=lambda point: point.value)
    for point in points:
        try:
            point.load()
        except Exception as error:
            raise PassSpecError(f'plug-in "{point.name}" does not load: {error}') from error
    return tuple(dict.fromkeys(point.module.partition(".")[0] for point in points))
