"""Flags made from the fields of Options, so that an option is defined once."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Group, Parameter, Token

from graphmill.planning.manifest import is_manifest
from graphmill.planning.options import (
    COMPARING_OPTIONS,
    IMPORT_OPTIONS,
    PRECISION_OPTIONS,
    SCHEDULING_OPTIONS,
    Options,
    Place,
    override,
)

Command = TypeVar("Command", bound=Callable[..., int])

_RECIPE = Group("Passes", sort_key=1)
_INTERFACE = Group("Interface", sort_key=2)
_PRECISION = Group("Precision", sort_key=3)
VERIFICATION = Group("Verification", sort_key=4)
_SCHEDULING = Group("Running", sort_key=5)
OUTPUT = Group("Output", sort_key=6)

AsJson = Annotated[
    bool, Parameter(name="--json", group=OUTPUT, show_default=False, help="Print JSON instead.")
]

_METAVARS = {
    "passes": "LIST",
    "enable": "NAMES",
    "avoid_ops": "NAMES",
    "disable": "NAMES",
    "input_shape": "NAME:SIZES",
    "dim": "NAME=SIZE",
    "batch": "N|dynamic",
    "inputs": "NAMES",
    "outputs": "NAMES",
    "keep": "GLOB",
    "signature": "KEY",
    "precision": "NAME",
    "calibration": "DIR",
    "min_sqnr": "DB",
    "keep_float": "GLOB",
    "calibration_method": "NAME",
    "form": "NAME",
    "provider": "NAME",
    "custom_ops_library": "PATH",
    "samples": "DIR",
    "max_size": "SIZE",
    "max_latency": "TIME",
    "copy": "GLOB",
    "only": "GLOB",
    "exclude": "GLOB",
    "timeout": "SECONDS",
    "heartbeat_timeout": "SECONDS",
    "cache_dir": "DIR",
    "cache_limit": "SIZE",
    "history_days": "DAYS",
}


def option_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give the command a flag for each of these options, which it receives in its `**flags`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [*own, *(_flag(name) for name in names if name != "given")]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def options_from(flags: Mapping[str, object], source: str = "") -> Options:
    """`source` is that of the zoo, if the options are for one."""
    return override(None, flags, spell=_spell, over_manifest=is_manifest(source))


def unset_empty_variables() -> None:
    """CI systems pass a variable that has no value as an empty one."""
    for variable in map(_variable, Options.model_fields):
        if os.environ.get(variable) == "":
            del os.environ[variable]


def _variable(name: str) -> str:
    return f"GRAPHMILL_{name.upper()}"


def _spell(name: str) -> str:
    flag = f"--{name.replace('_', '-')}"
    return f"{flag} (or {_variable(name)})" if _variable(name) in os.environ else flag


def _flag(name: str) -> inspect.Parameter:
    field = Options.model_fields[name]
    if name in SCHEDULING_OPTIONS:
        group = _SCHEDULING
    elif name in PRECISION_OPTIONS:
        group = _PRECISION
    elif name in ("input_shape", "dim", "batch", "inputs", "outputs", "keep", *IMPORT_OPTIONS):
        group = _INTERFACE
    elif name in ("max_size", "max_latency"):
        group = VERIFICATION
    else:
        group = (
            VERIFICATION if name in ("verify", "strict", "samples", *COMPARING_OPTIONS) else _RECIPE
        )
    # As a Path, a URL would lose a slash.
    kind = str | None if field.annotation in (Place | None, Path | None) else field.annotation
    if name == "batch":
        kind = str | None
    settings = Parameter(
        help=field.description,
        group=group,
        metavar=_METAVARS.get(name),
        converter=_whole_number if field.annotation in (int, int | None) else None,
        env_var=_variable(name),
        show_env_var=False,
        show_default=field.default not in (None, ()) and field.default is not False,
        negative=f"--no-{name}" if field.default is True else (),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[kind, settings],
    )


def _whole_number(_: object, tokens: Sequence[Token]) -> int:
    """cyclopts would round 1.5."""
    try:
        return int(tokens[0].value)
    except ValueError:
        raise ValueError("It should be a whole number.") from None
