"""The base classes of all passes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import Any, ClassVar, Self

from graphmill.ir import Graph, Node
from graphmill.ir.validation import find_faults
from graphmill.passes.framework.config import Callback, PassConfig
from graphmill.passes.framework.context import PassContext
from graphmill.passes.framework.errors import PostconditionError
from graphmill.runtime.relation import SAME_INTERFACE, Relation

_ALIASES = (
    ("run_on_model", "run_on_function"),
    ("transformation_callback", "m_transformation_callback"),
)


class PassProperty(Flag):
    NONE = 0
    REQUIRE_STATIC_SHAPE = auto()
    """The pass is skipped, with a note, on a model with dynamic shapes."""
    CHANGE_DYNAMIC_STATE = auto()
    """All shapes are inferred anew afterwards."""
    WRITES_FILES = auto()
    """The files that it lists in the recorder are cached, and restored on a hit."""
    CHANGES_INTERFACE = auto()
    """Its `relation` says how to verify the result. All other passes keep the interface."""
    ESSENTIAL = auto()
    """It is no optimization, so a model fails rather than be published without it.
    That also holds for every pass that changes the interface."""


@dataclass(frozen=True)
class TypeInfo:
    name: str
    version: int = 0
    parent: TypeInfo | None = None


def _kebab_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name)
    return words.strip("_").replace("_", "-").lower()


class PassBase:
    """A pass's options are its typed constructor arguments, most easily a dataclass's fields.

    `class Foo(ModelPass, name="bar", version=2)` overrides the name `foo` and the version 0.
    """

    type_info: ClassVar[TypeInfo] = TypeInfo("pass-base")
    properties: ClassVar[PassProperty] = PassProperty.NONE
    enabled_by_default: ClassVar[bool] = True
    """Whether the groups and composites that list this pass run it unasked."""
    undoes: ClassVar[tuple[str, ...]] = ()
    """The names of this pass's inverses. Enabling it switches them off."""

    name: str
    _config: PassConfig

    def __init_subclass__(cls, name: str | None = None, version: int = 0) -> None:
        cls.type_info = TypeInfo(name or _kebab_case(cls.__name__), version, cls.type_info)
        for first, second in _ALIASES:
            for written, alias in ((first, second), (second, first)):
                if written in vars(cls) and alias not in vars(cls):
                    setattr(cls, alias, vars(cls)[written])

    def __new__(cls, *args: Any, **options: Any) -> Self:
        # A dataclass's `__init__` calls no other, so the shared state is set here.
        self = super().__new__(cls)
        self.name = cls.type_info.name
        self._config = PassConfig()
        return self

    def __init__(self) -> None:
        """No options."""

    @cached_property
    def context(self) -> PassContext:
        """The Manager sets this before it runs the pass."""
        return PassContext()

    @classmethod
    def get_type_info(cls) -> TypeInfo:
        return cls.type_info

    def get_name(self) -> str:
        return self.name

    def set_name(self, name: str) -> None:
        self.name = name

    def get_property(self, mask: PassProperty) -> bool:
        """True if all of the mask is set."""
        return mask in self.properties

    @classmethod
    def is_essential(cls) -> bool:
        return bool(cls.properties & (PassProperty.ESSENTIAL | PassProperty.CHANGES_INTERFACE))

    def get_pass_config(self) -> PassConfig:
        return self._config

    def set_pass_config(self, config: PassConfig) -> None:
        self._config = config

    def set_callback(self, callback: Callback) -> None:
        """Set the config's global callback."""
        self._config.set_callback(callback)

    def transformation_callback(self, node: Node) -> bool:
        """True if this node must be left alone."""
        return self._config.get_callback(type(self))(node)

    m_transformation_callback = transformation_callback

    def parts(self) -> list[PassBase]:
        """The passes that this one runs."""
        return []

    def needs_ledger(self) -> bool:
        """Whether the Manager must note, from its first pass on, what becomes of the source."""
        return False

    def relation(self) -> Relation:
        """With `CHANGES_INTERFACE`: how the result's inputs and outputs map to the source's."""
        return SAME_INTERFACE

    def postconditions(self, model: Graph) -> None:
        """Raise PostconditionError for an invalid graph. An override calls this, then its own."""
        if faults := find_faults(model):
            raise PostconditionError(self.name, faults)


class ModelPass(PassBase):
    """A pass over a whole model."""

    def run_on_model(self, model: Graph) -> bool:
        """Edit the model in place. True if anything changed, be it only a name or a mark."""
        raise NotImplementedError

    run_on_function = run_on_model
