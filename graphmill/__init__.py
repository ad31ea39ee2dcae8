"""graphmill: a build system for model zoos. `__all__` is its public API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Nothing phones home. Each library reads its switch when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__all__ = [
    "ModelError",
    "ModelResult",
    "Options",
    "PassResult",
    "StatefulRunner",
    "Status",
    "UsageError",
    "Verification",
    "ZooResult",
    "optimize",
    "optimize_model",
    "verify",
]

__version__: str

if TYPE_CHECKING:
    from graphmill.api.memory import optimize_model
    from graphmill.api.verification import verify
    from graphmill.api.zoo import optimize
    from graphmill.ir.errors import ModelError
    from graphmill.planning.errors import UsageError
    from graphmill.planning.options import Options
    from graphmill.planning.results import ModelResult, PassResult, Status, Verification, ZooResult
    from graphmill.runtime.stateful import StatefulRunner
else:
    # Searched in this order, the cheapest import first.
    _MODULES = (
        "planning.errors",
        "planning.options",
        "planning.results",
        "api.zoo",
        "api.memory",
        "api.verification",
        "ir.errors",
        "runtime.stateful",
    )

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name in __all__:
            modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
