"""Importing Circle and TFLite files, and the builders that users add for their operators."""

from typing import TYPE_CHECKING

# The name `builder` is the decorator's here. Its namesake module has to be loaded first.
from graphmill.formats.circle.builder import Arity, Builder, MultiOutputBuilder
from graphmill.formats.circle.registry import Custom, Registry, builder, default_registry

__all__ = [
    "Arity",
    "Builder",
    "Custom",
    "MultiOutputBuilder",
    "Registry",
    "builder",
    "default_registry",
    "import_file",
]

if TYPE_CHECKING:
    from graphmill.formats.circle.importer import import_file
else:

    def __getattr__(name: str) -> object:
        """Every build loads the plug-ins, and most have no use for the schema."""
        if name == "import_file":
            from graphmill.formats.circle.importer import import_file

            return import_file
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
