"""Constant regions: nodes with large results, which fold only as far as the model may grow."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence

from graphmill.ir import Const, Graph, Node, Tensor, Value
from graphmill.ir.dims import static
from graphmill.passes.folding.calculator import Calculator
from graphmill.passes.folding.constants import Constants
from graphmill.passes.folding.limits import MAX_HELD_BYTES, CannotFold, size_of
from graphmill.passes.framework.context import FREE_GROWTH, PassContext

OVER_BUDGET = "the model would grow"
MAX_FILL_BYTES = 4096
"""A larger tensor of one repeated number stays a node, which rules can make a scalar operand."""
_MAX_CONE = 128
"""The waiting nodes that one node may need, unless its whole region folds with it."""


class Regions:
    """Nodes wait here uncomputed, since what reads them may be small, or free their inputs."""

    def __init__(self, model: Graph, context: PassContext, constants: Constants) -> None:
        self._model = model
        self._context = context
        self._constants = constants
        self._calculator = Calculator(model, context)
        self._waiting: dict[Node, int] = {}
        """With their positions in a topological order."""

    def reads_constants(self, node: Node) -> bool:
        def is_constant(value: Value) -> bool:
            return isinstance(value, Const) or value.producer in self._waiting

        return all(map(is_constant, node.operands)) and all(map(is_constant, node.reads()))

    def add(self, node: Node) -> bool:
        """Take a node that reads constants. True if it folds at once, False if it waits."""
        self._calculator.check(node)
        sizes = [size_of(value) for value in node.outputs if value.name]
        # Its users need the size of a result that only computing tells, so that cannot wait.
        if None in sizes or max(size_of(value) or 0 for value in _used([node])) <= FREE_GROWTH:
            self._fold([node], _MAX_CONE)
            return True
        self._waiting[node] = len(self._waiting)
        return False

    def settle(self, declined: dict[Node, str]) -> bool:
        """Fold the waiting nodes that the budget allows, those first that cost it least."""
        changed = False
        for region in sorted(self._connected(), key=self._cost_per_node):
            # Failing the whole, each node is tried with what it needs, the last ones first.
            singles = (([node], _MAX_CONE) for node in reversed(region))
            for exits, most in ((self._exits(region), len(region)), *singles):
                if exits and all(node.is_live for node in exits):
                    try:
                        self._fold(exits, most)
                        changed = True
                    except CannotFold as reason:
                        declined.update(dict.fromkeys(exits, str(reason)))
        self._waiting.clear()
        return changed

    def _fold(self, exits: Sequence[Node], most: int) -> None:
        """Replace all these nodes by their results, or none."""
        cone, values = self._cone(exits, most), _used(exits)
        freed = _freed(cone, exits)
        self._check_growth(self._least_added(values), freed)
        self._calculator.compute(cone)
        results = {value: self._calculator.tensor(value) for value in values}
        added = self._new_tensors(results.values(), freed)
        growth = self._check_growth(sum(tensor.nbytes for tensor in added), freed)
        if growth > FREE_GROWTH and any(map(_is_large_fill, added)):
            raise CannotFold("a large fill")
        self._context.grow(self._model, growth)
        for node in exits:
            self._constants.replace(node, {value: results[value] for value in _used([node])})

    def _check_growth(self, added: int, freed: Mapping[Const, None]) -> int:
        growth = added - sum(value.tensor.nbytes for value in freed)
        if not self._context.can_grow(self._model, growth):
            raise CannotFold(OVER_BUDGET)
        return growth

    def _least_added(self, values: Iterable[Value]) -> int:
        """Before computing: results may turn out equal to whatever has their type and shape."""
        sizes: dict[Hashable, int] = {}
        for value in values:
            size, shape = size_of(value) or 0, static(value.shape) or ()
            may_exist = size <= MAX_HELD_BYTES and self._constants.has_alike(value.dtype, shape)
            if size > FREE_GROWTH and not may_exist:
                sizes[value.dtype, shape] = size
        return sum(sizes.values())

    def _new_tensors(self, results: Iterable[Tensor], freed: Mapping[Const, None]) -> list[Tensor]:
        large = {tensor.key(): tensor for tensor in results if tensor.nbytes > FREE_GROWTH}
        return [
            tensor
            for tensor in large.values()
            if (equal := self._constants.equal_to(tensor)) is None or equal in freed
        ]

    def _cost_per_node(self, region: list[Node]) -> float:
        exits = self._exits(region)
        freed = sum(value.tensor.nbytes for value in _freed(region, exits))
        return (sum(size_of(value) or 0 for value in _used(exits)) - freed) / len(region)

    def _exits(self, region: list[Node]) -> list[Node]:
        """The nodes whose results the rest of the model reads."""
        return [
            node
            for node in region
            if any(
                value.is_output or any(user not in self._waiting for user, _ in value.uses)
                for value in node.outputs
            )
        ]

    def _cone(self, exits: Sequence[Node], most: int) -> list[Node]:
        """The nodes and all the waiting ones that they need, in topological order."""
        found, pending = dict.fromkeys(exits), list(exits)
        while pending:
            if len(found) > most:
                raise CannotFold("too slow to compute")
            for value in pending.pop().reads():
                if not isinstance(value, Const) and value.producer and value.producer not in found:
                    found[value.producer] = None
                    pending.append(value.producer)
        return sorted(found, key=lambda node: self._waiting.get(node, len(self._waiting)))

    def _connected(self) -> list[list[Node]]:
        """Waiting nodes belong together if one reads another, or both read one large constant."""
        touching: dict[Value, list[Node]] = {}
        links = {node: _links(node) for node in self._waiting if node.is_live}
        for node, values in links.items():
            for value in values:
                touching.setdefault(value, []).append(node)
        regions = []
        for first in list(links):
            region, pending = [], [first]
            while pending:
                if (node := pending.pop()) in links:
                    region.append(node)
                    pending += [
                        near for value in links.pop(node) for near in touching.pop(value, ())
                    ]
            if region:
                regions.append(sorted(region, key=self._waiting.__getitem__))
        return regions


def _used(nodes: Iterable[Node]) -> list[Value]:
    return [value for node in nodes for value in node.outputs if value.is_used]


def _links(node: Node) -> list[Value]:
    return [
        value
        for value in (*node.reads(), *node.outputs)
        if not isinstance(value, Const) or value.tensor.nbytes > FREE_GROWTH
    ]


def _freed(cone: Sequence[Node], exits: Sequence[Node]) -> dict[Const, None]:
    """The constants that lose their last user when the exits are replaced."""
    dying = {inner for node in exits for inner in node.walk()}

    def dies(value: Value) -> bool:
        return not value.is_output and all(user in dying for user, _ in value.uses)

    for node in reversed(cone):
        if all(map(dies, node.outputs)):
            dying.update(node.walk())
    read = (value for node in cone for inner in node.walk() for value in inner.operands)
    return {
        value: None for value in dict.fromkeys(read) if isinstance(value, Const) and dies(value)
    }


def _is_large_fill(tensor: Tensor) -> bool:
    return tensor.nbytes > MAX_FILL_BYTES and tensor.fill() is not None
