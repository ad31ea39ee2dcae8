"""A model's inputs and outputs, as its result lists them."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from graphmill.formats.reading import Ports, source_ports
from graphmill.ir import Declared
from graphmill.planning.results import Port

_ROLES: tuple[Literal["input", "output"], ...] = ("input", "output")


def ports_of(model: Path) -> list[Port]:
    return listed(source_ports(model))


def listed(sides: Ports) -> list[Port]:
    return [
        Port(role=role, name=name, type=_type(declared), shape=declared.dims)
        for role, ports in zip(_ROLES, sides, strict=True)
        for name, declared in ports.items()
    ]


def _type(declared: Declared) -> str:
    return str(replace(declared, dims=None))
