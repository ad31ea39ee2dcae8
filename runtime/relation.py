"""How a result stands for its source, where a pass changes the interface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from graphmill.ir import Graph
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.interface import Interface


class Relation:
    """This one changes nothing. Each method maps from before the pass to after it."""

    def bind(self, source: Graph) -> Relation:
        """The relation for this source, which is verification's own copy and has no shapes yet.

        It may narrow what the source's inputs declare, and samples will fit that. It may also add
        outputs, to see inner tensors. The other methods then start from the source as it is left.
        """
        return self

    def interface(self, before: Interface) -> Interface:
        """The inputs and outputs that the result should have."""
        return before

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        """The result's inputs, where the source took this sample and gave these outputs."""
        return sample

    def expected(self, outputs: Outputs) -> Outputs:
        """What the result should give, where the source gave this."""
        return outputs


@dataclass(frozen=True)
class Chain(Relation):
    """The relations of passes that run one after another."""

    links: Sequence[Relation]

    def bind(self, source: Graph) -> Relation:
        return Chain([link.bind(source) for link in self.links])

    def interface(self, before: Interface) -> Interface:
        return reduce(lambda ports, link: link.interface(ports), self.links, before)

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        for link in self.links:
            sample, outputs = link.feed(sample, outputs), link.expected(outputs)
        return sample

    def expected(self, outputs: Outputs) -> Outputs:
        return reduce(lambda given, link: link.expected(given), self.links, outputs)


SAME_INTERFACE = Relation()
