"""Prefect flows and the private server.

The flows load when they are first named, since `launch` must work without importing Prefect.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphmill.flows.model import model_flow
    from graphmill.flows.shard import shard_flow
    from graphmill.flows.zoo import zoo_flow

__all__ = ["model_flow", "shard_flow", "zoo_flow"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.removesuffix('_flow')}"), name)
