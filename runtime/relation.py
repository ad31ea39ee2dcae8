"""How a result stands for its source, where a pass changes the interface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.interface import Interface


class Relation:
    """This one changes nothing. Each method maps from before the pass to after it."""

    def interface(self, before: Interface) -> Interface:
        """The inputs and outputs that the result should have."""
        return before

    def feed(self, sample: Sample) -> Sample:
        """The result's inputs for a sample of the source."""
        return sample

    def expected(self, outputs: Outputs) -> Outputs:
        """What the result should give, where the source gave this."""
        return outputs


@dataclass(frozen=True)
class Chain(Relation):
    """The relations of passes that run one after another."""

    links: Sequence[Relation]

    def interface(self, before: Interface) -> Interface:
        return reduce(lambda ports, link: link.interface(ports), self.links, before)

    def feed(self, sample: Sample) -> Sample:
        return reduce(lambda fed, link: link.feed(fed), self.links, sample)

    def expected(self, outputs: Outputs) -> Outputs:
        return reduce(lambda given, link: link.expected(given), self.links, outputs)


SAME_INTERFACE = Relation()
