"""The contract of a builder, which turns one operator of a file into nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from graphmill.formats.circle.emitter import Emitter
    from graphmill.formats.circle.reading import Operator
    from graphmill.formats.circle.reading.model import Count
    from graphmill.ir import Value


@dataclass(frozen=True, kw_only=True)
class Arity:
    """The structure of an operator, in the terms of `Operator.expect`."""

    inputs: Count | None = None
    outputs: Count | None = 1
    rank: Count | None = None
    constant: tuple[int, ...] = ()
    optional: tuple[int, ...] = ()


class BuilderBase(ABC):
    """Stateless: one instance serves all operators of its kind."""

    arity: ClassVar[Arity] = Arity(outputs=None)
    """What `validate` may rely on: it is called only for an operator that has this structure."""
    activation: ClassVar[bool] = False
    """Whether the options name a fused activation that follows the result."""
    moves_data: ClassVar[bool] = False
    """Whether the results are stored values, which get no QuantizeLinear."""
    takes_handles: ClassVar[bool] = False
    """Whether an input or output may be the handle of a resource variable."""

    def faults(self, node: Operator) -> list[str]:
        """One sentence for each fault. Without any, building cannot fail."""
        return list(node.expect(**vars(self.arity))) or list(self.validate(node))

    def validate(self, node: Operator) -> Iterator[str]:
        """The faults of an operator whose structure is right."""
        yield from ()

    @abstractmethod
    def emit(self, g: Emitter, node: Operator) -> None:
        """Stage the nodes, and enrol a value for each output."""

    def gives_stored(self, node: Operator) -> bool:
        """`moves_data`, for a builder where that depends on the operator."""
        return self.moves_data

    def _finish(self, g: Emitter, node: Operator, results: Sequence[Value]) -> None:
        is_stored = self.gives_stored(node)
        for operand, value in zip(node.outputs, results, strict=True):
            if self.activation:
                value = g.activation(value, node.options.int("fused_activation_function"))
            stored = g.cast(value, operand.dtype) if is_stored else g.quantize(value, operand)
            g.enrol(operand, stored)


class Builder(BuilderBase):
    """For an operator with one output."""

    arity = Arity()

    @abstractmethod
    def build(self, g: Emitter, node: Operator) -> Value:
        """The real result, before the fused activation."""

    def emit(self, g: Emitter, node: Operator) -> None:
        self._finish(g, node, [self.build(g, node)])


class MultiOutputBuilder(BuilderBase):
    """For an operator with any number of outputs, each with its own name and quantization."""

    @abstractmethod
    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        """One value for each output."""

    def emit(self, g: Emitter, node: Operator) -> None:
        self._finish(g, node, self.build(g, node))
