"""Finding the builder of an operator: our own, a plug-in's, or one that a caller adds."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from graphmill.ir import ModelError

if TYPE_CHECKING:
    from graphmill.formats.circle.builder import BuilderBase
    from graphmill.formats.circle.reading import Operator

_PACKAGE = "graphmill.formats.circle.builders"
_BuilderClass = TypeVar("_BuilderClass", bound="type[BuilderBase]")


@dataclass(frozen=True)
class Custom:
    """The key of a custom operator, whose name may be any text, that of a built-in one too."""

    name: str


Key: TypeAlias = str | Custom


class Registry:
    """Builders by the schema's operator names. A child extends or overrides its parent."""

    def __init__(self, parent: Registry | None = None) -> None:
        self.parent = parent
        self.builders: dict[Key, BuilderBase] = {}

    def add(self, key: Key, builder: BuilderBase) -> None:
        new, old = type(builder), type(self.builders.get(key, builder))
        if (old.__module__, old.__qualname__) != (new.__module__, new.__qualname__):
            raise ValueError(f"{new.__module__} registers {key}, as {old.__module__} does")
        self.builders[key] = builder

    def lookup(self, key: Key) -> BuilderBase | None:
        if key in self.builders:
            return self.builders[key]
        return self.parent.lookup(key) if self.parent else None

    def find(self, node: Operator) -> BuilderBase | None:
        """A custom operator that has no builder of its own gets that of `CUSTOM`."""
        own = self.lookup(Custom(node.custom_name)) if node.name == "CUSTOM" else None
        return own or self.lookup(node.name)


_own = Registry()
_added = Registry(_own)


def builder(*names: str, custom: str | None = None) -> Callable[[_BuilderClass], _BuilderClass]:
    """Add a builder to the default registry. One from outside graphmill overrides ours."""
    keys: list[Key] = [*names] if custom is None else [*names, Custom(custom)]
    if not keys or not all(isinstance(name, str) for name in names):
        raise TypeError('write @builder("NAME") or @builder(custom="Name")')

    def register(cls: _BuilderClass) -> _BuilderClass:
        registry = _own if cls.__module__.startswith(f"{_PACKAGE}.") else _added
        for key in keys:
            registry.add(key, cls())
        return cls

    return register


@cache
def own_registry() -> Registry:
    """Without the builders of plug-ins."""
    for module in pkgutil.walk_packages(importlib.import_module(_PACKAGE).__path__, f"{_PACKAGE}."):
        importlib.import_module(module.name)
    return _own


@cache
def default_registry() -> Registry:
    own_registry()
    for point in sorted(entry_points(group="graphmill.plugins"), key=lambda point: point.value):
        try:
            point.load()
        except Exception as error:
            raise ModelError(f'plug-in "{point.name}" does not load: {error}') from error
    return _added
