"""What belongs to a model as a whole."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphmill.ir.attributes import Attr
from graphmill.ir.dims import Expr, symbol
from graphmill.ir.fake_quantize import INTERNAL_DOMAIN
from graphmill.ir.value import Marks

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph


@dataclass(eq=False)
class Function:
    """A local function. Its body has a header of its own, which holds its opsets."""

    domain: str
    name: str
    overload: str
    body: Graph
    attributes: dict[str, Attr | None] = field(default_factory=dict)
    """The attributes that a call may give, each with its default if it has one."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.domain, self.name, self.overload


@dataclass(eq=False)
class Header:
    """The main graph and all its bodies share one header."""

    opsets: dict[str, int] = field(default_factory=dict)
    """The version of each domain. The standard one is `""`."""
    ir_version: int = 0
    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    model_version: int = 0
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    functions: dict[tuple[str, str, str], Function] = field(default_factory=dict)
    """By `Function.key`."""
    extra: dict[str, Any] = field(default_factory=dict)
    """What else the file says and export needs, as JSON."""
    marks: Marks = field(default_factory=dict)
    source_bytes: int = 0
    """The size of all tensors at import: the base of the growth budget."""
    growth_spent: int = 0
    """The bytes that passes have drawn from that budget."""
    symbols: int = 0
    """How many symbols `fresh_dim` has made."""

    @property
    def opset(self) -> int:
        """The version of the standard domain."""
        return self.version_of("")

    def version_of(self, domain: str) -> int:
        if domain in ("", "ai.onnx"):
            return self.opsets.get("") or self.opsets.get("ai.onnx", 0)
        return self.opsets.get(domain, 1 if domain == INTERNAL_DOMAIN else 0)

    def fresh_dim(self) -> Expr:
        """A size about which nothing is known. Inputs' symbols never start with an underscore."""
        self.symbols += 1
        return symbol(f"_{self.symbols}")
