"""What a target demands of the inputs of its integer operators."""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from graphmill.ir import Node
from graphmill.passes.low_precision.markup.operators import PRODUCTS


class Restriction(BaseModel):
    """One with neither `types` nor `granularity` means `per_tensor`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    op: str
    ports: tuple[NonNegativeInt, ...] = ()
    """The inputs that it concerns; by default all."""
    types: tuple[Literal["uint8", "int8", "uint16", "int16"], ...] | None = None
    """The integer types that they take. An empty list keeps them in float."""
    granularity: Literal["per_tensor", "per_channel"] | None = None
    opsets: tuple[int, int] | None = None
    """The first and the last opset in which it holds."""

    def ports_of(self, node: Node) -> list[int]:
        first, last = self.opsets or (node.opset, node.opset)
        if node.op != self.op or not first <= node.opset <= last:
            return []
        return [port for port in range(len(node.inputs)) if not self.ports or port in self.ports]


_DEFAULTS = tuple(
    restriction
    for op in PRODUCTS
    for restriction in (
        Restriction(op=op, ports=(0,), types=("uint8",), granularity="per_tensor"),
        Restriction(op=op, ports=(1,), types=("int8", "uint8")),
    )
)


def restricted_ports(node: Node, given: Iterable[Restriction]) -> Iterator[tuple[int, Restriction]]:
    """The defaults and then the given ones, so that for each port the last one holds."""
    for restriction in (*_DEFAULTS, *given):
        for port in restriction.ports_of(node):
            yield port, restriction
